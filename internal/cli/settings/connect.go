package settings

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// url is where to connect: NATSURL, or else where "agentfold serve" would listen. It may hold a password.
func (s *Settings) url() string { return cmp.Or(s.NATSURL, "nats://"+s.NATSListen) }

// Servers names the servers to connect to without their credentials, for people to read.
func (s *Settings) Servers() string {
	hosts, _ := s.servers()
	return strings.Join(hosts, ", ")
}

// servers never quotes the URL in an error, as the parsers' own errors would.
func (s *Settings) servers() (hosts []string, err error) {
	for text := range strings.SplitSeq(s.url(), ",") {
		if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") ||
			!strings.Contains(" nats tls ws wss ", " "+u.Scheme+" ") {
			return nil, fmt.Errorf("%sNATS_URL must be URLs such as nats://host:4222, separated by commas; "+
				"percent-encode a password in it, or use %[1]sNATS_PASSWORD", Prefix)
		}
		hosts = append(hosts, u.Host)
	}
	return hosts, nil
}

// Connect makes a connection that reconnects for ever, and tells log when it does. name shows in the server's monitoring.
func (s *Settings) Connect(name string, log *slog.Logger) (*nats.Conn, error) {
	options, err := s.credentials()
	if err != nil {
		return nil, err
	}
	options = append(options,
		nats.Name(name),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250*time.Millisecond), nats.ReconnectJitter(100*time.Millisecond, 500*time.Millisecond),
		// A frozen or unreachable server closes no socket; pings detect that within five seconds.
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(4),
		nats.DisconnectErrHandler(func(nc *nats.Conn, err error) {
			if !nc.IsClosed() {
				log.Warn("lost the connection to NATS; reconnecting", "error", err)
			}
		}),
		nats.ReconnectHandler(func(nc *nats.Conn) { log.Info("reconnected to NATS", "server", nc.ConnectedAddr()) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if !errors.Is(err, nats.ErrSlowConsumer) { // readers fetch the dropped messages from the log
				log.Warn("NATS reported an error", "error", err)
			}
		}),
	)
	if s.tlsFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	if s.NATSInbox != "" {
		options = append(options, nats.CustomInboxPrefix(s.NATSInbox))
	}
	nc, err := nats.Connect(s.url(), options...)
	if err != nil {
		return nil, s.explain(err)
	}
	return nc, nil
}

func (s *Settings) credentials() (options []nats.Option, err error) {
	files := [][2]string{{"CREDS", s.NATSCreds}, {"NKEY", s.NATSNkey}, {"CA", s.NATSCA}, {"CERT", s.NATSCert}, {"KEY", s.NATSKey}}
	for _, file := range files {
		// The value is not shown: a common mistake is to give the secret in place of its file's name.
		if _, err := os.ReadFile(file[1]); err != nil && file[1] != "" {
			return nil, fmt.Errorf("%sNATS_%s must name a file that can be read: %w", Prefix, file[0], errors.Unwrap(err))
		}
	}
	if s.NATSCreds != "" {
		options = append(options, nats.UserCredentials(s.NATSCreds))
	}
	if s.NATSNkey != "" {
		option, err := nats.NkeyOptionFromSeed(s.NATSNkey)
		if err != nil {
			return nil, fmt.Errorf("%sNATS_NKEY must name a file that holds a user's nkey seed: %w", Prefix, err)
		}
		options = append(options, option)
	}
	if s.NATSUser != "" {
		options = append(options, nats.UserInfo(s.NATSUser, s.NATSPassword))
	}
	if s.NATSToken != "" {
		options = append(options, nats.Token(s.NATSToken))
	}
	if s.NATSCA != "" {
		options = append(options, nats.RootCAs(s.NATSCA))
	}
	if s.NATSCert != "" {
		options = append(options, nats.ClientCert(s.NATSCert, s.NATSKey))
	}
	return options, nil
}

func (s *Settings) explain(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unreachable := errors.AsType[*net.OpError](err)
	switch at := s.Servers(); {
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired), errors.Is(err, nats.ErrAuthRevoked):
		return fmt.Errorf("the NATS server at %s refused the credentials; set %sNATS_CREDS, %[2]sNATS_NKEY, "+
			"%[2]sNATS_TOKEN, or %[2]sNATS_USER and %[2]sNATS_PASSWORD", at, Prefix)
	case untrusted:
		return fmt.Errorf("the certificate of the NATS server at %s is not trusted; set %sNATS_CA to its authority's: %w", at, Prefix, err)
	case errors.Is(err, nats.ErrTLS), strings.Contains(err.Error(), "tls:"):
		return fmt.Errorf("TLS with the NATS server at %s failed; if it wants a client certificate, set %sNATS_CERT and %[2]sNATS_KEY: %w", at, Prefix, err)
	case errors.Is(err, nats.ErrNoServers) && s.NATSURL == "":
		return fmt.Errorf(`no NATS server at %s; start one with "agentfold serve", or set %sNATS_URL`, at, Prefix)
	case errors.Is(err, nats.ErrNoServers):
		return fmt.Errorf("no NATS server at %s; start it, or correct %sNATS_URL", at, Prefix)
	case unreachable:
		return fmt.Errorf("no NATS server answers at %s; check %sNATS_URL: %w", at, Prefix, err)
	default:
		return fmt.Errorf("cannot connect to NATS at %s; check %sNATS_URL and the credentials: %w", at, Prefix, err)
	}
}
