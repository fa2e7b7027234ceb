package secretsmanager

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/planekeys/planekeys/secretsmanager/internal/record"
)

// Material is secret data by key. Printing, logging or marshalling it shows the keys alone. To
// serialise the values, convert it to a map[string][]byte.
type Material map[string][]byte

// String lists the keys.
func (m Material) String() string { return fmt.Sprintf("Material%q", record.Data(m).Keys()) }

// Format prints what String returns, whatever the verb.
func (m Material) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, m.String()) }

// MarshalText returns what String returns, for the encoders of JSON and YAML that loggers use.
func (m Material) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalJSON reads an object whose values are in base64, as a map[string][]byte is written.
func (m *Material) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, (*map[string][]byte)(m))
}
