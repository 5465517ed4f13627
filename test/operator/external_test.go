package operator

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func writeFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	testbed.Check(t, os.WriteFile(path, data, 0o600))
	return path
}

// selfSigned returns the files of a certificate that serves as authority, server and client.
func selfSigned(t *testing.T) (cert, key string) {
	private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{{127, 0, 0, 1}}}
	template.Subject.CommonName = "test"
	der := must(x509.CreateCertificate(rand.Reader, template, template, &private.PublicKey, private))
	return writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))}))
}

// operatorMode returns a server's configuration and the credentials file of a user whose account has some limits.
func operatorMode(t *testing.T, limit func(*jwt.OperatorLimits)) (config, creds string) {
	operator, system, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	claims := jwt.NewAccountClaims(must(account.PublicKey()))
	limit(&claims.Limits)
	config = fmt.Sprintf("operator: %q\nsystem_account: %[2]s\nresolver: MEMORY\nresolver_preload: {%[2]s: %q, %s: %q}",
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)),
		must(system.PublicKey()), must(jwt.NewAccountClaims(must(system.PublicKey())).Encode(operator)), claims.Subject, must(claims.Encode(operator)))
	return config, writeFile(t, must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed()))))
}

func TestServeUsesAServerThatAsksWhoItIs(t *testing.T) {
	t.Parallel()
	nkey := must(nkeys.CreateUser())
	cert, key := selfSigned(t)
	accounts, creds := operatorMode(t, func(limits *jwt.OperatorLimits) {
		limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: -1, DiskStorage: -1, Streams: -1, Consumer: 50}
	})
	tls := fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %[1]q, timeout: 30, verify: ", cert, key)
	for name, c := range map[string]struct{ config, right, wrong, hint string }{
		"password":   {"authorization { user: me, password: hunter2 }", "USER=me PASSWORD=hunter2", "USER=me PASSWORD=hunter22", "refused the credentials"},
		"in the URL": {"authorization { user: me, password: hunter2 }", "URL=nats://me:hunter2@HOST", "URL=nats://you:hunter2@HOST", "refused the credentials"},
		"token":      {"authorization { token: hunter2 }", "TOKEN=hunter2", "", "AGENTFOLD_NATS_TOKEN"},
		"nkey": {fmt.Sprintf("authorization { users: [{nkey: %s}] }", must(nkey.PublicKey())),
			"NKEY=" + writeFile(t, must(nkey.Seed())), "NKEY=hunter2", "must name a file"},
		"credentials file":   {accounts, "CREDS=" + creds + " INBOX_PREFIX=_mine", "", "AGENTFOLD_NATS_CREDS"},
		"TLS":                {tls + "false }", "CA=" + cert, "", "AGENTFOLD_NATS_CA"},
		"client certificate": {tls + "true }", "CA=" + cert + " CERT=" + cert + " KEY=" + key, "CA=" + cert, "AGENTFOLD_NATS_CERT"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := testbed.Standalone(t, c.config)
			env := func(settings string) []string {
				env := node.Env("AGENTFOLD_LOG_LEVEL=debug")
				for setting := range strings.FieldsSeq(settings) {
					env = append(env, "AGENTFOLD_NATS_"+strings.Replace(setting, "@HOST", "@"+strings.TrimPrefix(node.URL, "nats://"), 1))
				}
				return env
			}
			said := fails(t, env(c.wrong), "worker", c.hint)
			served := testbed.Serve(t, env(c.right))
			node.Restart()
			testbed.Output(t, env(c.right), say(1, "hello"), "publish", "s")
			contains(t, texts(get(t, env(c.right), "s")), "hello")
			if said += served.Stdout() + served.Stderr(); strings.Contains(said, "hunter2") {
				t.Fatalf("the password is in:\n%s", said)
			}
		})
	}
}

func TestCommandsSayWhatToDoWithNoServerOrNoNamespace(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	fails(t, srv.Env(), "status", "there is no stream agent_events", "agentfold serve")
	srv.Stop()
	fails(t, srv.Env(), "status", "no NATS server at", "AGENTFOLD_NATS_URL")
	fails(t, []string{"AGENTFOLD_NATS_LISTEN=" + strings.TrimPrefix(srv.URL, "nats://")}, "worker", `start one with "agentfold serve"`)
}

func TestNamespacesShareAServerAndRefuseWhatDoesNotFit(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	js := must(jetstream.New(srv.Connect()))
	theirs := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "agent_events", Subjects: []string{"orders"}}))
	must(js.Publish(t.Context(), "orders", []byte("one")))
	fails(t, srv.Env(), "worker", "did not create", "AGENTFOLD_NAMESPACE")

	one, two := srv.Env("AGENTFOLD_NAMESPACE=one"), srv.Env("AGENTFOLD_NAMESPACE=two")
	testbed.Serve(t, one, "--partitions", "4")
	testbed.Serve(t, two)
	fails(t, one, "worker --partitions 8", "has 4 partitions", "cannot change")
	testbed.Output(t, one, say(1, "first"), "publish", "s")
	testbed.Output(t, two, say(1, "second"), "publish", "s")
	if got := texts(get(t, one, "s")); got != "first" {
		t.Error(got)
	}
	testbed.Output(t, one, "", "delete", "--yes", "s")
	if got := texts(get(t, two, "s")); got != "second" {
		t.Error(got)
	}
	if info := must(theirs.Info(t.Context())); info.State.Msgs != 1 || len(info.Config.Subjects) != 1 {
		t.Errorf("the other stream is now %+v", info)
	}
}

func TestAMisspelledSettingIsNamedWithoutItsValue(t *testing.T) {
	t.Parallel()
	env := append(testbed.Server(t).Env(), "AGENTFOLD_NATS_PASWORD=hunter2")
	if out := fails(t, env, "status", "AGENTFOLD_NATS_PASWORD", "spelling"); strings.Contains(out, "hunter2") || strings.Contains(out, "NATS_URL") {
		t.Error(out)
	}
}
