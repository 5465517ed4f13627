// This handler posts to a URL whenever an approval waits or a turn ends. It signs each request as Standard Webhooks
// specifies, so any of its libraries can verify them. The receiver deduplicates by the header webhook-id.
//
//	WEBHOOK_URL=https://example.com/hook WEBHOOK_SECRET=whsec_$(openssl rand -base64 32) go run ./examples/webhook
//
// It starts at the beginning of the log. Set WEBHOOK_SINCE to a time in RFC 3339 to leave out what came before.
package main

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/agentfold/agentfold/projection"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/envelope"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	hook := webhook{url: os.Getenv("WEBHOOK_URL")}
	hook.secret, err = base64.StdEncoding.DecodeString(strings.TrimPrefix(os.Getenv("WEBHOOK_SECRET"), "whsec_"))
	if err != nil || len(hook.secret) < 24 || hook.url == "" {
		return errors.New("set WEBHOOK_URL, and set WEBHOOK_SECRET to at least 24 random bytes in base64")
	}
	if since := os.Getenv("WEBHOOK_SINCE"); since != "" {
		if hook.since, err = time.Parse(time.RFC3339, since); err != nil {
			return fmt.Errorf("WEBHOOK_SINCE: %w", err)
		}
	}
	nc, err := nats.Connect(os.Getenv("AGENTFOLD_NATS_URL"), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	defer nc.Close()
	worker, err := consumer.NewHandler(ctx, nc, consumer.Config{}, consumer.Handler{Name: "webhook", Version: 1, Handle: hook.handle})
	if err != nil {
		return err
	}
	return worker.Run(ctx)
}

type webhook struct {
	url    string
	secret []byte
	since  time.Time
}

func (w webhook) handle(ctx context.Context, e consumer.Event) error {
	endings := []string{envelope.TurnCompleted, envelope.TurnFailed, envelope.TurnCanceled, projection.TurnInterrupted}
	endsTurn := e.SubagentID == "" && slices.Contains(endings, e.Type)
	imported := !e.LoggedAt.IsZero()
	if !endsTurn && e.Type != envelope.ActionRequired || imported || e.Timestamp.Before(w.since) {
		return nil
	}
	body, err := json.Marshal(map[string]any{
		"type": e.Type, "timestamp": e.Timestamp,
		"data": map[string]string{"sessionId": e.SessionID, "turnId": e.TurnID, "actionId": e.ActionID},
	})
	if err != nil {
		return err
	}
	return w.post(ctx, e.Key(), body)
}

// A redirect would turn the POST into a GET without its body, whose success would lose the event.
var httpClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func (w webhook) post(ctx context.Context, id string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	now, mac := strconv.FormatInt(time.Now().Unix(), 10), hmac.New(sha256.New, w.secret)
	fmt.Fprintf(mac, "%s.%s.%s", id, now, body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", id)
	request.Header.Set("Webhook-Timestamp", now)
	request.Header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	response, err := httpClient.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which may hold a secret: "agentfold status" shows this error
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered with the status %d", response.StatusCode)
	}
	return nil
}
