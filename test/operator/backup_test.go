package operator

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/backup"
	"github.com/agentfold/agentfold/internal/worker/ops"
)

func TestABackupRestoresEverythingButWhatWasDeleted(t *testing.T) {
	t.Parallel()
	for _, which := range []string{"oldest", "newest"} {
		t.Run(which, func(t *testing.T) {
			t.Parallel()
			node := testbed.Release(t, which, "")
			env, file := node.Env(), filepath.Join(t.TempDir(), "backup.zip")
			served := testbed.Serve(t, env)
			prompt := `{"eventId":"p","type":"prompt.sent","payload":{"text":"%s"}}` + "\n"
			testbed.Output(t, env, fmt.Sprintf(prompt, "hi")+say(1, strings.Repeat("large ", 300_000)), "publish", "s")
			testbed.Output(t, env, fmt.Sprintf(prompt, "SECRET")+say(1, strings.Repeat("SECRET", 300_000)), "publish", "deleted")
			testbed.Output(t, env, `{"eventId":"t","type":"turn.started"}{"eventId":"u","type":"turn.completed"}`, "publish", "s")
			get(t, env, "deleted")
			testbed.Output(t, env, "", "delete", "--yes", "deleted")
			before := get(t, env, "s")

			st := testbed.StoreAt(t, node.URL)
			// A runtime on a stock client has finished the prompt.
			runtime := must(st.JS.CreateConsumer(t.Context(), st.NS.InboxStream(), jetstream.ConsumerConfig{Durable: "runtime"}))
			testbed.Check(t, must(runtime.Next()).DoubleAck(t.Context()))
			// A publisher goes on, with a stored payload before each event.
			ctx, stop := context.WithCancel(t.Context())
			var publisher sync.WaitGroup
			var acked atomic.Int64
			publisher.Go(func() {
				for i := 0; st.PutObject(ctx, "busy", fmt.Sprint(i), []byte(`{"text":"x"}`)) == nil; i++ {
					if _, err := st.Append(ctx, "busy", "", fmt.Appendf(nil, `{"eventId":"e%d","type":"model.completed","payloadRef":"%[1]d"}`, i)); err == nil {
						acked.Add(1)
					}
				}
			})
			testbed.Eventually(t, func() bool { return acked.Load() > 10 }, "the publisher")
			least := acked.Load()
			testbed.Output(t, env, "", "backup", file)
			stop()
			publisher.Wait()
			archive := must(zip.OpenReader(file))
			defer archive.Close()
			for _, entry := range archive.File {
				if bytes.Contains(must(fs.ReadFile(archive, entry.Name)), []byte("SECRET")) {
					t.Errorf("%s has the deleted text", entry.Name)
				}
			}
			fails(t, env, "restore "+file, "is in use")
			served.Kill()

			limited := `accounts { A { jetstream { max_file: 100MB, max_bytes_required: true }, users: [{user: a, password: a}] } }`
			for _, target := range [][]string{
				{"AGENTFOLD_DATA_DIR=" + t.TempDir()}, testbed.Release(t, which, limited).Env("AGENTFOLD_NATS_USER=a", "AGENTFOLD_NATS_PASSWORD=a"),
			} {
				testbed.Output(t, target, "", "restore", file)
				served := testbed.Serve(t, target)
				env := append(target, "AGENTFOLD_NATS_URL=nats://"+strings.TrimPrefix(served.NATS, "nats://"))
				after := get(t, env, "s")
				if !bytes.Equal(jsonx.Must(after.State), jsonx.Must(before.State)) || after.Cursor != before.Cursor || after.Log != before.Log {
					t.Fatalf("it was at %s %+v, and is at %s %+v", before.Cursor, before.Log, after.Cursor, after.Log)
				}
				if busy := get(t, env, "busy").State; busy.Hydration.EventCount < least || len(busy.Diagnostics) > 0 {
					t.Errorf("%d of %d events, %+v", busy.Hydration.EventCount, least, busy.Diagnostics)
				}
				fails(t, env, "get deleted")
				js := must(jetstream.New(testbed.Connect(t, served.NATS, nats.UserInfo("a", "a"))))
				if info := must(js.Consumer(t.Context(), st.NS.InboxStream(), "runtime")).CachedInfo(); info.NumPending > 0 || info.NumAckPending > 0 {
					t.Errorf("the runtime gets the finished prompt again: %+v", info)
				}
				testbed.Output(t, env, fmt.Sprintf(strings.Replace(prompt, `"p"`, `"q"`, 1), "next"), "publish", "s")
				inbox := testbed.Start(t, env, "inbox", "s")
				if inbox.Await("next"); strings.Contains(inbox.Stdout(), `"hi"`) {
					t.Errorf("the finished prompt runs again: %s", inbox.Stdout())
				}
				inbox.Kill()
				testbed.Output(t, env, "", "verify")
			}
		})
	}
}

// onWrite calls a function when a text is written to it.
type onWrite struct {
	*os.File
	text string
	call func()
}

func (w onWrite) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(w.text)) {
		w.call()
	}
	return w.File.Write(p)
}

func TestASessionThatIsDeletedDuringABackupIsDeletedAfterTheRestore(t *testing.T) {
	t.Parallel()
	st := testbed.Store(t)
	must(st.Append(t.Context(), "s", "", []byte(say(1, "x"))))
	noise := make([]byte, 1<<20) // so that the file is written while the objects are copied
	must(rand.Read(noise))
	testbed.Check(t, st.PutObject(t.Context(), "other", "id", noise))
	file := must(os.Create(filepath.Join(t.TempDir(), "backup.zip")))
	must(backup.Write(t.Context(), st, onWrite{file, "OBJ_", sync.OnceFunc(func() {
		if err := ops.Delete(t.Context(), st, "s"); err != nil {
			t.Error(err)
		}
	})}))
	testbed.Check(t, file.Close())

	srv := testbed.Server(t)
	testbed.Output(t, srv.Env(), "", "restore", file.Name())
	c := must(client.New(srv.Connect(), client.Config{}))
	defer c.Close()
	if err := c.Export(t.Context(), "s", new(bytes.Buffer)); !errors.Is(err, client.ErrNoSession) {
		t.Fatal(err)
	}

	data := must(os.ReadFile(file.Name()))
	fails(t, srv.Env(), "restore "+writeFile(t, data[:len(data)/2]), "not a whole file")
	data[len(data)/2]++
	srv = testbed.Server(t)
	fails(t, srv.Env(), "restore "+writeFile(t, data), "damaged")
	if _, err := store.Open(t.Context(), srv.Connect(), "", ""); !errors.Is(err, store.ErrNotSetUp) {
		t.Fatalf("after a restore that failed: %v", err)
	}
}

func TestTheManualsStepsRemoveALeakedSecret(t *testing.T) {
	t.Parallel()
	served := testbed.Serve(t, nil)
	env := served.Env()
	testbed.Output(t, env, `{"eventId":"p","type":"prompt.sent","payload":{"text":"my key is sk-live-1234"}}
{"type":"turn.started","epoch":"lab","sequence":1}
{"type":"model.completed","epoch":"lab","sequence":2,"payload":{"text":"`+strings.Repeat("large ", 200_000)+`sk-live-1234"}}
{"type":"turn.completed","epoch":"lab","sequence":3}`, "publish", "s1")
	before := get(t, env, "s1")
	cmd := exec.Command("sh", "-ec", script(t, "### Remove a leaked secret"))
	cmd.Dir, cmd.Env = t.TempDir(), testbed.Environ(t, append(env, "PATH="+filepath.Dir(testbed.Binary(t))+":"+os.Getenv("PATH"))...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	after := get(t, env, "s1")
	if texts(after) != strings.ReplaceAll(texts(before), "sk-live-1234", "REDACTED") || after.State.Runtime.Status != before.State.Runtime.Status {
		t.Errorf("%.100s, %+v", texts(after), after.State.Hydration)
	}
	st := testbed.StoreAt(t, served.NATS)
	if found := testbed.Search(t, st, "sk-live-1234"); len(found) > 0 {
		t.Errorf("the secret is in %v", found)
	}
	if items := must(st.Info(t.Context(), st.NS.InboxStream())).State.Msgs; items > 0 {
		t.Errorf("the imported prompt would run again")
	}
}
