package testbed

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"
)

// Proxy is a network between clients and one NATS server that a test can break.
type Proxy struct {
	URL string

	listener net.Listener
	mu       sync.Mutex
	changed  sync.Cond
	conns    []net.Conn
	trigger  []byte
	held     bool
	closed   bool
}

// NewProxy starts a proxy to the server at a URL.
func NewProxy(t testing.TB, url string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	p := &Proxy{URL: "nats://" + listener.Addr().String(), listener: listener}
	p.changed.L = &p.mu
	t.Cleanup(p.Close)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", strings.TrimPrefix(url, "nats://"))
			if err != nil {
				_ = client.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, client, server)
			p.mu.Unlock()
			go p.copy(server, client, true)
			go p.copy(client, server, false)
		}
	}()
	return p
}

func (p *Proxy) copy(to, from net.Conn, toServer bool) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		if toServer && p.trigger != nil && bytes.Contains(buffer[:n], p.trigger) {
			p.held, p.trigger = true, nil
		}
		for p.held && !p.closed {
			p.changed.Wait()
		}
		closed := p.closed
		p.mu.Unlock()
		if closed || err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (p *Proxy) change(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// Hold stops all traffic and loses none. To the server, a client then looks frozen.
func (p *Proxy) Hold() { p.change(func() { p.held = true }) }

// HoldAt stops all traffic as soon as a client sends text, before the server receives it.
func (p *Proxy) HoldAt(text string) { p.change(func() { p.trigger = []byte(text) }) }

// Held reports whether traffic is stopped.
func (p *Proxy) Held() (held bool) {
	p.change(func() { held = p.held })
	return held
}

// Release resumes the traffic.
func (p *Proxy) Release() { p.change(func() { p.held = false }) }

// Cut closes the connections that are open, with whatever is on its way.
func (p *Proxy) Cut() {
	p.change(func() {
		for _, conn := range p.conns {
			_ = conn.Close()
		}
		p.conns = nil
	})
}

// Close closes the open connections and accepts no new ones.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.change(func() { p.closed = true })
	p.Cut()
}
