package kinds

import (
	"fmt"
	"slices"
	"strings"

	"github.com/planekeys/planekeys/kubeconfig"
	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// dataKeptServer is in an adopted kubeconfig that goes on dialling its own server. It holds two lines:
// the address that the spec had at the adoption, and the one that takes its place.
const dataKeptServer = "kept-server"

func keptServer(declared, adopted string) ([]byte, error) {
	address, err := kubeconfig.ServerURL(adopted)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", DataServer, err)
	}
	return []byte(declared + "\n" + address), nil
}

// keepServer puts the adopted address in the place of the first one, unless the spec has changed that
// since. It notes in the next data what it has kept.
func keepServer(servers []kubeconfig.Server, own *record.Record, next record.Data) []kubeconfig.Server {
	declared, adopted, _ := strings.Cut(string(own.Get(dataKeptServer)), "\n")
	if declared != servers[0].Address || !own.Intact() {
		return servers
	}
	next[dataKeptServer] = own.Get(dataKeptServer)
	kept := slices.Clone(servers)
	kept[0].Address = adopted
	return kept
}
