// Package deploy_test runs the NATS configuration as it is shipped, and holds the other files against the program.
package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// deployment is three servers under nats/server.conf, a worker and a gateway, each with its own user.
type deployment struct {
	url, websocket  string
	secrets         map[string]string
	worker, gateway string // their HTTP addresses
	processes       []*testbed.Process
}

var inboxPrefixes = map[string]string{
	"worker": "_INBOX_worker", "projection": "_INBOX_projection", "gateway": "_INBOX_gateway", "operator": "_INBOX",
	"acme-runtime": "_INBOX_acme.runtime", "acme-ui": "_INBOX_acme.ui",
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	testbed.Check(t, err)
	return string(data)
}

func deploy(t *testing.T) *deployment {
	secrets, err := exec.Command("./new-secrets").Output()
	testbed.Check(t, err)
	d := &deployment{secrets: map[string]string{}}
	for line := range strings.FieldsSeq(string(secrets)) {
		name, value, _ := strings.Cut(line, "=")
		d.secrets[name] = value
	}
	var clusters, routes, urls []string
	for range 3 {
		clusters = append(clusters, testbed.FreeAddr(t))
		routes = append(routes, fmt.Sprintf(`"nats://route:%s@%s"`, d.secrets["ROUTE_PASSWORD"], clusters[len(clusters)-1]))
	}
	var servers []*testbed.Process
	for i, cluster := range clusters {
		dir, listen, websocket := t.TempDir(), testbed.FreeAddr(t), testbed.FreeAddr(t)
		config := strings.NewReplacer("0.0.0.0:4222", listen, "0.0.0.0:6222", cluster, "127.0.0.1:8222", testbed.FreeAddr(t), "/data", dir).
			Replace(read(t, "nats/server.conf")) + fmt.Sprintf("websocket { listen: %q, no_tls: true }\n", websocket)
		testbed.Check(t, os.WriteFile(filepath.Join(dir, "server.conf"), []byte(config), 0o600))
		testbed.Check(t, os.WriteFile(filepath.Join(dir, "accounts.conf"), []byte(read(t, "nats/accounts.conf")), 0o600))
		cmd := exec.Command(testbed.NATSBinary(t), "--config", filepath.Join(dir, "server.conf"))
		cmd.Env = append(strings.Fields(string(secrets)), fmt.Sprint("NATS_NAME=nats-", i), "NATS_ROUTES=["+strings.Join(routes, ", ")+"]")
		servers, urls, d.websocket = append(servers, testbed.StartCmd(t, cmd)), append(urls, "nats://"+listen), "ws://"+websocket
	}
	for _, server := range servers {
		server.Await("metadata leader")
	}
	d.url = strings.Join(urls, ",")
	for role, address := range map[string]*string{"worker": &d.worker, "gateway": &d.gateway} {
		listen := testbed.FreeAddr(t)
		*address = "http://" + listen
		d.processes = append(d.processes, testbed.Start(t, append(d.env(role), "AGENTFOLD_REPLICAS=3", "AGENTFOLD_HTTP_ADDR="+listen), role))
	}
	for _, address := range []string{d.worker, d.gateway} {
		testbed.Eventually(t, func() bool { status, _ := request(t, "GET", address+"/readyz", "", ""); return status == 200 }, address, "to be ready")
	}
	return d
}

func (d *deployment) password(user string) string {
	return d.secrets[strings.ToUpper(strings.ReplaceAll(user, "-", "_"))+"_PASSWORD"]
}

func (d *deployment) env(user string) []string {
	env := []string{
		"AGENTFOLD_NATS_URL=" + d.url, "AGENTFOLD_NATS_USER=" + user, "AGENTFOLD_NATS_PASSWORD=" + d.password(user),
		"AGENTFOLD_NATS_INBOX_PREFIX=" + inboxPrefixes[user],
	}
	if user == "gateway" || user == "operator" {
		env = append(env, "AGENTFOLD_AUTH_SECRET="+d.secrets["AUTH_SECRET"])
	}
	return env
}

func (d *deployment) connect(t *testing.T, user string, options ...nats.Option) *nats.Conn {
	return testbed.Connect(t, d.url, append(options, nats.UserInfo(user, d.password(user)), nats.CustomInboxPrefix(inboxPrefixes[user]))...)
}

func (d *deployment) client(t *testing.T, user string) *client.Client {
	c, err := client.New(d.connect(t, user, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})), client.Config{})
	testbed.Check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (d *deployment) operate(t *testing.T, args ...string) string {
	t.Helper()
	return testbed.Output(t, d.env("operator"), "", args...)
}
