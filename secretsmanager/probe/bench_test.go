package probe_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/planekeys/planekeys/secretsmanager/probe"
)

// BenchmarkThousandServers probes 1,000 loopback servers. Of each 20, one is closed, one never answers
// and one is a phase behind. The servers run in this process, so their work is counted too.
func BenchmarkThousandServers(b *testing.B) {
	p := rotate(b, []string{"ca"}, webhookSpecs()...)
	current, behind := mutualTLS(b, p.trust.Data("webhook")), mutualTLS(b, p.before.Data("webhook"))
	var addresses []string
	for i := range 1000 {
		switch i % 20 {
		case 0:
			addresses = append(addresses, closedAddress(b))
		case 1:
			addresses = append(addresses, listen(b).Addr().String())
		case 2:
			addresses = append(addresses, serve(b, behind))
		default:
			addresses = append(addresses, serve(b, current))
		}
	}
	cluster := webhookAt(addresses...)
	cluster.Timeout, cluster.Vouch = 2*time.Second, vouchForAll

	b.ReportAllocs()
	for b.Loop() {
		var held *probe.NotCurrentError
		require.ErrorAs(b, cluster.Gate(b.Context(), p.trust, []string{"ca"}), &held)
		require.Len(b, held.Findings, 150)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.Sys)/(1<<20), "MiB-from-OS")
}
