package settings_test

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/cli/settings"
)

func TestTheManualListsEverySettingWithItsDefault(t *testing.T) {
	page, err := os.ReadFile("../../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `AGENTFOLD_(\\w+)` \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		documented[row[1]] = strings.Trim(row[2], " `")
	}
	code := map[string]string{}
	for field := range reflect.TypeFor[settings.Settings]().Fields() {
		if name := field.Tag.Get("env"); name != "" {
			code[name] = field.Tag.Get("envDefault")
		}
	}
	if !maps.Equal(documented, code) {
		t.Errorf("docs/settings.md has\n%q\nand the code has\n%q", documented, code)
	}
}

func TestValuesAreRead(t *testing.T) {
	s, err := settings.Load([]string{
		"AGENTFOLD_RETENTION=30d", "AGENTFOLD_MAX_STORE=2GiB", "AGENTFOLD_HTTP_ADDR=", "AGENTFOLD_NAMESPACE=a", "AGENTFOLD_NAMESPACE=b",
		"AGENTFOLD_NATS_URL=nats://me:hunter2@one:1, tls://hunter2@two:2,three",
	})
	if err != nil {
		t.Fatal(err)
	}
	if s.Retention != 720*time.Hour || s.MaxStore != 2<<30 || s.HTTPAddr != "127.0.0.1:8080" || s.HTTPAddrSet || s.Namespace != "b" ||
		s.Servers() != "one:1, two:2, three" {
		t.Fatalf("%+v", s)
	}
}

func TestABadValueIsNamedAndNoPasswordIsShown(t *testing.T) {
	for _, setting := range []string{
		"NAMESPACE=a.b", "PARTITIONS=many", "PARTITIONS=-1", "PARTITIONS=5000", "REPLICAS=7", "RETENTION=30", "RETENTION=-1h", "RETENTION=1.5d",
		"MAX_STORE=lots", "SYNC=never", "LOG_LEVEL=loud", "LOG_FORMAT=xml", "HTTP_ADDR=8080", "NATS_LISTEN=localhost:99999",
		"NATS_CERT=cert.pem", "NATS_PASSWORD=hunter2", "NATS_URL=http://me:hunter2@host", "NATS_URL=nats://me:hunter2%@host",
		"NATS_URL=nats://hunter2/x@host", "NATS_URL=nats://me:hunter2", "NATS_LISTEN=:4222", "MAX_CONNECTIONS=-1", "MAX_VIEWERS=-1",
	} {
		name, _, _ := strings.Cut(settings.Prefix+setting, "=")
		if s, err := settings.Load([]string{settings.Prefix + setting}); err == nil || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v (%+v)", setting, err, s)
		}
	}
}

func TestAContextFillsWhatIsUnsetAndNeverMixesCredentials(t *testing.T) {
	path := filepath.Join(t.TempDir(), "context.json")
	load := func(context string, environ ...string) (*settings.Settings, error) {
		if err := os.WriteFile(path, []byte(context), 0o600); err != nil {
			t.Fatal(err)
		}
		return settings.Load(append(environ, "HOME=/home/me", "AGENTFOLD_NATS_CONTEXT="+path))
	}
	const context = `{"url":"tls://hosted:4222","creds":"~/me.creds","jetstream_domain":"hub","nsc":""}`
	if s, err := load(context); err != nil || s.NATSURL != "tls://hosted:4222" || s.NATSCreds != "/home/me/me.creds" || s.NATSDomain != "hub" {
		t.Errorf("%+v, %v", s, err)
	}
	if s, err := load(context, "AGENTFOLD_NATS_USER=me", "AGENTFOLD_NATS_DOMAIN=edge"); err != nil || s.NATSCreds != "" || s.NATSDomain != "edge" {
		t.Errorf("%+v, %v", s, err)
	}
	for context, words := range map[string]string{`{"socks_proxy":"p:1080"}`: "socks_proxy", `{"password":hunter2}`: "not a context"} {
		if _, err := load(context); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", context, err)
		}
	}
}
