package bench

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/subjects"
)

// relayVariable makes the benchmark's own binary one of the two relays that the latencies are compared with.
const relayVariable = "BENCH_RELAY"

func (d *deployment) startRelay(role string) string {
	address := testbed.FreeAddr(d)
	cmd := exec.Command(os.Args[0])
	cmd.Env = []string{relayVariable + "=" + role, "URL=" + d.url, "ADDRESS=" + address}
	d.processes = append(d.processes, testbed.StartCmd(d, cmd))
	awaitOK(d.B, "http://"+address+"/readyz")
	return "http://" + address
}

func relay(role string) error {
	conn, err := nats.Connect(os.Getenv("URL"))
	if err != nil {
		return err
	}
	st, err := store.Open(context.Background(), conn, subjects.DefaultNamespace, "")
	if err == nil && role == "kv" {
		err = relayToKV(st)
	}
	if err != nil {
		return err
	}
	http.HandleFunc("/readyz", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("/v1/sessions/{id}/stream", func(w http.ResponseWriter, r *http.Request) {
		if err := relayToSSE(st, w, r); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	})
	return http.ListenAndServe(os.Getenv("ADDRESS"), nil)
}

// relayToSSE gives each viewer an ordered consumer, and each event a frame as it stands.
func relayToSSE(st *store.Store, w http.ResponseWriter, r *http.Request) error {
	consumer, err := st.JS.OrderedConsumer(r.Context(), st.NS.LogStream(), jetstream.OrderedConsumerConfig{FilterSubjects: []string{st.Log.Stored(r.PathValue("id"))}})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return err
	}
	defer context.AfterFunc(r.Context(), messages.Stop)()
	w.Header().Set("Content-Type", "text/event-stream")
	for fmt.Fprint(w, "data: ready\n\n"); ; {
		w.(http.Flusher).Flush()
		m, err := messages.Next()
		if err != nil {
			return nil
		}
		for line := range bytes.Lines(m.Data()) {
			fmt.Fprintf(w, "data: %s\n", line)
		}
	}
}

// relayToKV folds nothing. It counts each session's events, and puts 4 KiB with that count 50 ms after the first new one,
// or at once for a turn's start or end.
func relayToKV(st *store.Store) error {
	type session struct {
		events        int
		urgent, going bool
		wake          chan struct{}
	}
	var mu sync.Mutex
	sessions := map[string]*session{}
	padding := bytes.Repeat([]byte(" "), 4<<10)
	put := func(id string, s *session) {
		for written := 0; ; {
			mu.Lock()
			urgent := s.urgent
			s.going = s.events > written
			going := s.going
			mu.Unlock()
			if !going {
				return
			}
			if !urgent {
				select {
				case <-s.wake:
				case <-time.After(50 * time.Millisecond):
				}
			}
			mu.Lock()
			written, s.urgent = s.events, false
			select {
			case <-s.wake:
			default:
			}
			mu.Unlock()
			if err := st.Snapshots.Put(context.Background(), subjects.SessionKey(id), fmt.Appendf(nil, `{"eventCount":%d,"duplicates":0}%s`, written, padding)); err != nil {
				fmt.Fprintln(os.Stderr, err)
			}
		}
	}
	consumer, err := st.JS.OrderedConsumer(context.Background(), st.NS.LogStream(), jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	_, err = consumer.Consume(func(m jetstream.Msg) {
		_, id, _, _ := st.Log.ParseStored(m.Subject())
		mu.Lock()
		defer mu.Unlock()
		if sessions[id] == nil {
			sessions[id] = &session{wake: make(chan struct{}, 1)}
		}
		s := sessions[id]
		s.events += bytes.Count(m.Data(), []byte("\n")) - bytes.Count(m.Data(), []byte(`"type":"lease.`))
		if !s.urgent && bytes.Contains(m.Data(), []byte(`"type":"turn.`)) {
			s.urgent = true
			s.wake <- struct{}{}
		}
		if !s.going {
			s.going = true
			go put(id, s)
		}
	}, jetstream.PullMaxMessages(5000))
	return err
}
