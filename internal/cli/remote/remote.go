// Package remote is a runtime's side of the gateway's HTTP API, for a sandbox that has a token and no NATS credentials.
package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/cli/transcript"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/internal/write/publisher"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// startUpWait is how long a client that has never reached the gateway tries before it blames the URL.
	startUpWait = 2 * time.Second
	// replyWait is longer than the gateway waits for NATS, and than the silence between its keep-alives.
	replyWait = 45 * time.Second
)

var backoff = retry.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}

// Client talks to one gateway, or to several behind one URL. Once it has been answered, it rides out any outage.
type Client struct {
	base    string
	token   string
	http    *http.Client
	reached atomic.Bool

	publishers *publisher.Group
}

// New checks the URL and connects to nothing yet. The token may be empty for a gateway that has no secret.
func New(gatewayURL, token string) (*Client, error) {
	u, err := url.Parse(gatewayURL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the gateway's URL should look like https://agents.example.com, with the token apart in AGENTFOLD_TOKEN")
	}
	token = strings.TrimSpace(token)
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, errors.New(`the token is malformed; "agentfold token" makes one`)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = replyWait
	// A redirect would turn a POST into a GET that succeeds, with nothing published.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{
		base: strings.TrimRight(u.String(), "/"), token: token, http: &http.Client{Transport: transport, CheckRedirect: stay},
		publishers: publisher.NewGroup(context.Background(), 0, 0),
	}, nil
}

// refusalError is a refusal by the gateway, or by a proxy in front of it.
type refusalError struct {
	Status  int    `json:"-"`
	Code    string `json:"code"`
	Message string `json:"message"`
	// fenced is the epoch that a refused publisher has lost.
	fenced envelope.Epoch
}

// Unwrap gives a lost claim and a fenced runtime the errors that they have on NATS.
func (e *refusalError) Unwrap() error {
	if e.Status != http.StatusConflict {
		return nil
	}
	return map[string]error{envelope.ClaimTaken: pool.ErrTaken, envelope.ClaimBusy: pool.ErrBusy, envelope.ClaimFenced: pool.ErrFenced}[e.Code]
}

func (e *refusalError) Error() string {
	if e.Code == "" {
		return fmt.Sprintf("the gateway's URL answers %d %s; check the URL and any proxy in front of it", e.Status, http.StatusText(e.Status))
	}
	return fmt.Sprintf("the gateway answers %d: %s", e.Status, transcript.Line(e.Message, 500))
}

var errNoGateway = errors.New("the answer is not that of an agentfold gateway; check the URL")

func sessionPath(session string) (string, error) {
	escaped := url.PathEscape(session)
	if session == "." || session == ".." {
		escaped = strings.ReplaceAll(session, ".", "%2E")
	}
	return "/v1/sessions/" + escaped, subjects.CheckSession(session)
}

// do returns a response with the status 200, whose body the caller closes.
func (c *Client) do(ctx context.Context, method, path string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header.Clone()
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from the gateway at %s: %w", c.base, errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK {
		c.reached.Store(true)
		return response, nil
	}
	defer response.Body.Close()
	var reply struct {
		Error  refusalError   `json:"error"`
		Fenced envelope.Epoch `json:"fenced"`
	}
	if readReply(response.Body, 4<<20, &reply) == nil && reply.Error.Code != "" { // a proxy's page is no JSON
		c.reached.Store(true)
	}
	reply.Error.Status, reply.Error.fenced = response.StatusCode, reply.Fenced
	return nil, &reply.Error
}

// shouldRetry reports whether waiting can fix the error of a request. since is when it was first tried.
func (c *Client) shouldRetry(err error, since time.Time) bool {
	if err == nil || !c.reached.Load() && time.Since(since) > startUpWait {
		return false
	}
	refusal, ok := errors.AsType[*refusalError](err)
	if !ok {
		return !errors.Is(err, errNoGateway)
	}
	switch refusal.Status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return refusal.Code == "broken_body"
}

// keepTrying calls attempt until it succeeds, or fails in a way that waiting cannot fix.
func (c *Client) keepTrying(ctx context.Context, attempt func() error) error {
	since := time.Now()
	return backoff.Do(ctx, func() (bool, error) {
		err := attempt()
		return c.shouldRetry(err, since), err
	})
}

// call makes a POST with a JSON body, or a GET if request is nil, until it is answered.
func (c *Client) call(ctx context.Context, path string, request, reply any) error {
	method, body := http.MethodGet, []byte(nil)
	if request != nil {
		method, body = http.MethodPost, jsonx.Must(request)
	}
	return c.keepTrying(ctx, func() error {
		response, err := c.do(ctx, method, path, http.Header{"Content-Type": {"application/json"}}, body)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return readReply(response.Body, math.MaxInt64, reply)
	})
}

// readReply decodes a JSON body of at most limit bytes.
func readReply(body io.Reader, limit int64, reply any) error {
	text, err := io.ReadAll(io.LimitReader(body, limit))
	if err == nil && jsonx.Unmarshal(text, reply) != nil {
		return errNoGateway
	}
	return err
}
