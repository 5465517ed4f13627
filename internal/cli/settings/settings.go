// Package settings reads the AGENTFOLD_ variables. docs/settings.md describes each, and a test checks that none is missing.
package settings

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/dustin/go-humanize"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

// Prefix starts the name of every variable.
const Prefix = "AGENTFOLD_"

// Settings holds every setting. An empty variable counts as unset.
type Settings struct {
	// The connection.
	NATSURL      string `env:"NATS_URL"`
	NATSCreds    string `env:"NATS_CREDS"`
	NATSNkey     string `env:"NATS_NKEY"`
	NATSUser     string `env:"NATS_USER"`
	NATSPassword string `env:"NATS_PASSWORD"`
	NATSToken    string `env:"NATS_TOKEN"`
	NATSCA       string `env:"NATS_CA"`
	NATSCert     string `env:"NATS_CERT"`
	NATSKey      string `env:"NATS_KEY"`
	NATSInbox    string `env:"NATS_INBOX_PREFIX"`
	NATSDomain   string `env:"NATS_DOMAIN"`
	NATSContext  string `env:"NATS_CONTEXT"`

	// The streams.
	Namespace  subjects.Namespace `env:"NAMESPACE" envDefault:"agent"`
	Partitions int                `env:"PARTITIONS"`
	Replicas   int                `env:"REPLICAS"`

	// The embedded server.
	DataDir       string       `env:"DATA_DIR" envDefault:"agentfold-data"`
	NATSListen    string       `env:"NATS_LISTEN" envDefault:"127.0.0.1:4222"`
	NATSWSListen  string       `env:"NATS_WS_LISTEN"`
	NATSWSOrigins []string     `env:"NATS_WS_ORIGINS"`
	Sync          syncInterval `env:"SYNC" envDefault:"always"`
	MaxStore      Bytes        `env:"MAX_STORE"`

	// The worker.
	Retention    time.Duration `env:"RETENTION"`
	WorkerMemory Bytes         `env:"WORKER_MEMORY"`

	// HTTP.
	HTTPAddr       string   `env:"HTTP_ADDR" envDefault:"127.0.0.1:8080"`
	AuthSecret     string   `env:"AUTH_SECRET"`
	AllowedOrigins []string `env:"ALLOWED_ORIGINS"`
	AllowedHosts   []string `env:"ALLOWED_HOSTS"`
	MaxConnections int      `env:"MAX_CONNECTIONS"`
	MaxViewers     int      `env:"MAX_VIEWERS"`
	GatewayMemory  Bytes    `env:"GATEWAY_MEMORY"`

	// A gateway that publish and inbox use in place of NATS.
	GatewayURL string `env:"GATEWAY_URL"`
	Token      string `env:"TOKEN"`

	// Logs.
	LogLevel  slog.Level `env:"LOG_LEVEL" envDefault:"info"`
	LogFormat string     `env:"LOG_FORMAT" envDefault:"auto"`

	// HTTPAddrSet is false if HTTPAddr is only the default.
	HTTPAddrSet bool
	// Unknown names the variables that have the prefix but are not settings. They are not an error, since Kubernetes makes
	// such names for a service called agentfold.
	Unknown []string

	tlsFirst bool // from a context
}

// Load reads the settings from environ, in which a later entry wins, and checks them.
func Load(environ []string) (*Settings, error) {
	values := env.ToMap(environ)
	s := &Settings{HTTPAddrSet: values[Prefix+"HTTP_ADDR"] != ""}
	err := env.ParseWithOptions(s, env.Options{
		Prefix: Prefix, Environment: values,
		FuncMap: map[reflect.Type]env.ParserFunc{reflect.TypeFor[time.Duration](): parseDuration},
	})
	if bad, ok := errors.AsType[env.ParseError](err); ok {
		field, _ := reflect.TypeFor[Settings]().FieldByName(bad.Name)
		name := Prefix + field.Tag.Get("env")
		return nil, fmt.Errorf("%s is %q, but must be %s", name, values[name], expected(field.Type))
	}
	if err != nil {
		return nil, err
	}
	s.Unknown = unknown(values)
	if err := s.applyContext(values); err != nil {
		return nil, err
	}
	return s, s.check()
}

func unknown(values map[string]string) []string {
	known := map[string]bool{}
	for field := range reflect.TypeFor[Settings]().Fields() {
		known[Prefix+field.Tag.Get("env")] = true
	}
	var names []string
	for name, value := range values {
		if strings.HasPrefix(name, Prefix) && value != "" && !known[name] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func expected(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[time.Duration]():
		return "a duration such as 90s, 12h or 30d"
	case reflect.TypeFor[syncInterval]():
		return `"always" or a duration such as 1s`
	case reflect.TypeFor[Bytes]():
		return "a size such as 512MiB or 20GB"
	case reflect.TypeFor[slog.Level]():
		return "debug, info, warn or error"
	}
	return "a whole number"
}

// parseDuration also accepts whole days, the usual unit for retention.
func parseDuration(text string) (any, error) {
	if number, ok := strings.CutSuffix(text, "d"); ok {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err
	}
	d, err := time.ParseDuration(text)
	if d < 0 {
		return nil, errors.New("negative")
	}
	return d, err
}

// syncInterval is how often the embedded server syncs its files. Zero means before every acknowledgement.
type syncInterval time.Duration

func (i *syncInterval) UnmarshalText(text []byte) error {
	d, err := time.ParseDuration(string(text))
	if *i = syncInterval(d); string(text) != "always" && (err != nil || d <= 0) {
		return errors.New("not a positive duration")
	}
	return nil
}

// Bytes is a size, written as a number with an optional unit.
type Bytes int64

// UnmarshalText reads a size such as "512MiB".
func (b *Bytes) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	*b = Bytes(min(n, 1<<62))
	return err
}

// MarshalText writes a size such as "512 MiB".
func (b Bytes) MarshalText() ([]byte, error) { return []byte(humanize.IBytes(uint64(b))), nil }

func (s *Settings) check() error {
	if err := s.Namespace.Check(); err != nil {
		return fmt.Errorf("%sNAMESPACE: %w", Prefix, err)
	}
	if err := store.CheckDomain(s.NATSDomain); err != nil {
		return fmt.Errorf("%sNATS_DOMAIN: %w", Prefix, err)
	}
	switch {
	case s.Partitions < 0 || s.Partitions > store.MaxPartitions:
		return fmt.Errorf("%sPARTITIONS is %d, but must be 1 to %d", Prefix, s.Partitions, store.MaxPartitions)
	case s.Replicas < 0 || s.Replicas > 5:
		return fmt.Errorf("%sREPLICAS is %d, but must be 1 to 5", Prefix, s.Replicas)
	case s.MaxConnections < 0:
		return fmt.Errorf("%sMAX_CONNECTIONS is %d, but cannot be negative", Prefix, s.MaxConnections)
	case s.MaxViewers < 0:
		return fmt.Errorf("%sMAX_VIEWERS is %d, but cannot be negative", Prefix, s.MaxViewers)
	case !slices.Contains([]string{"auto", "text", "json"}, s.LogFormat):
		return fmt.Errorf("%sLOG_FORMAT is %q, but must be auto, text or json", Prefix, s.LogFormat)
	case (s.NATSCert == "") != (s.NATSKey == ""):
		return fmt.Errorf("set both %sNATS_CERT and %[1]sNATS_KEY, or neither", Prefix)
	case s.NATSPassword != "" && s.NATSUser == "":
		return fmt.Errorf("%sNATS_PASSWORD needs %[1]sNATS_USER", Prefix)
	case s.NATSCreds != "" && s.NATSNkey != "":
		return fmt.Errorf("set %sNATS_CREDS or %[1]sNATS_NKEY, not both", Prefix)
	}
	for _, addr := range [][2]string{{"HTTP_ADDR", s.HTTPAddr}, {"NATS_LISTEN", s.NATSListen}, {"NATS_WS_LISTEN", s.NATSWSListen}} {
		_, port, _ := net.SplitHostPort(addr[1])
		if _, err := strconv.ParseUint(port, 10, 16); err != nil && addr[1] != "" {
			return fmt.Errorf("%s%s is %q, but must be a host and a port, such as 127.0.0.1:9000", Prefix, addr[0], addr[1])
		}
	}
	_, err := s.servers()
	if err != nil && s.NATSURL == "" {
		return fmt.Errorf("%sNATS_LISTEN is %q, but must name a host too, such as 127.0.0.1:4222", Prefix, s.NATSListen)
	}
	return err
}
