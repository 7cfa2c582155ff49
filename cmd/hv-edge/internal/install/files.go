package install

import (
	"bytes"
	"embed"
	"encoding/json"
	"text/template"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/config"
)

// Settings are the choices in a new configuration.
type Settings struct {
	Listen, ListenHTTP []string
	Network            string
	Upstream           string
	KeepOpen           []uint16
	// Services has the lines of each [[service]].
	Services [][]string
	// Certificates are ordered for Names only if AgreeTerms is set.
	Names      []string
	AgreeTerms bool
	Email      string
}

// serviceUnit fills in hv-edge.service.
type serviceUnit struct {
	Binary string
	// ReadsLogs lets it read any file, which no other host should have to trust it with.
	ReadsLogs bool
}

//go:embed files
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"terms": func() string { return config.LetsEncryptTerms },
	// JSON's strings and arrays are also TOML's.
	"toml": func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	},
}).ParseFS(files, "files/*"))

func render[T any](name string, data T) []byte {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, name, data); err != nil {
		panic(err) // The templates and their data's types are fixed.
	}
	return text.Bytes()
}

// TOML is the commented configuration file.
func (s Settings) TOML() []byte { return render("hv-edge.toml", s) }

// Load reads the settings as the daemon would.
func (s Settings) Load() (*config.Config, error) { return config.Parse(s.TOML()) }
