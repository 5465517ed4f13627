package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// maxItemBytes is well above an item's request and answer together, however they are escaped.
const maxItemBytes = 8 << 20

// Inbox is client.Client's Inbox for one session. After a broken connection it goes on from the last item that it
// yielded.
func (c *Client) Inbox(ctx context.Context, session string, options envelope.InboxOptions) iter.Seq2[envelope.InboxItem, error] {
	return c.inbox(ctx, session, options, url.Values{})
}

// Listen is pool.Listen.
func (c *Client) Listen(ctx context.Context, session string, epoch envelope.Epoch, after uint64, handle func(envelope.InboxItem)) error {
	query := url.Values{"epoch": {epoch.String()}, "afterSeq": {strconv.FormatUint(after, 10)}}
	for item, err := range c.inbox(ctx, session, envelope.InboxOptions{}, query) {
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		handle(item)
	}
	return context.Cause(ctx)
}

func (c *Client) inbox(ctx context.Context, session string, options envelope.InboxOptions, query url.Values) iter.Seq2[envelope.InboxItem, error] {
	return func(yield func(envelope.InboxItem, error) bool) {
		path, err := sessionPath(session)
		r := &inboxReader{client: c, path: path + "/inbox", query: query, options: options, yield: yield}
		read := r.follow
		if options.NoWait {
			read = r.page
		}
		for err == nil && !r.done {
			err = c.keepTrying(ctx, func() error { return read(ctx) })
		}
		if err != nil {
			yield(envelope.InboxItem{}, err)
		}
	}
}

type inboxReader struct {
	client  *Client
	path    string
	query   url.Values
	options envelope.InboxOptions
	yield   func(envelope.InboxItem, error) bool
	done    bool
}

func (r *inboxReader) get(ctx context.Context, media string) (io.ReadCloser, error) {
	r.query.Set("after", r.options.After)
	r.query.Set("all", strconv.FormatBool(r.options.All))
	response, err := r.client.do(ctx, http.MethodGet, r.path+"?"+r.query.Encode(), http.Header{"Accept": {media}}, nil)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(response.Header.Get("Content-Type"), media) {
		return nil, errors.Join(errNoGateway, response.Body.Close())
	}
	return response.Body, nil
}

func (r *inboxReader) deliver(item envelope.InboxItem) bool {
	r.options.After, r.done = item.Position, !r.yield(item, nil)
	return !r.done
}

func (r *inboxReader) page(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, replyWait)
	defer cancel()
	body, err := r.get(ctx, "application/json")
	if err != nil {
		return err
	}
	defer body.Close()
	var page struct {
		Items []envelope.InboxItem `json:"items"`
		More  bool                 `json:"more"`
	}
	if err := readReply(body, maxItemBytes, &page); err != nil {
		return err
	} else if page.Items == nil {
		return errNoGateway
	}
	for _, item := range page.Items {
		if !r.deliver(item) {
			return nil
		}
	}
	r.done = !page.More
	return nil
}

// follow reads one connection. It drops the connection if the keep-alives stop, as they do when a NAT has forgotten it.
func (r *inboxReader) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := r.get(ctx, "text/event-stream")
	if err != nil {
		return err
	}
	defer body.Close()
	silence := time.AfterFunc(replyWait, cancel)
	defer silence.Stop()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxItemBytes)
	var data []byte
	for ; lines.Scan(); silence.Reset(replyWait) {
		silence.Stop() // the caller may take its time
		if text, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
			data = bytes.Clone(text)
		} else if len(lines.Bytes()) == 0 && data != nil { // only the empty line shows that the data was not cut short
			var item envelope.InboxItem
			if jsonx.Unmarshal(data, &item) != nil {
				return errNoGateway
			}
			if data = nil; !r.deliver(item) {
				return nil
			}
		}
	}
	return errors.New("the gateway ended the inbox's stream")
}
