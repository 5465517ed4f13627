package settings

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// natsContext is a context of the nats CLI, as "nats context save" writes it.
type natsContext struct {
	URL, Token, User, Password, Creds, Nkey, Cert, Key, CA string

	Domain      string `json:"jetstream_domain"`
	InboxPrefix string `json:"inbox_prefix"`
	TLSFirst    bool   `json:"tls_first"`
}

// unsupportedInContext lists the members without which a connection would go elsewhere, or as someone else.
var unsupportedInContext = []string{"nsc", "socks_proxy", "jetstream_api_prefix", "user_jwt", "user_seed", "windows_cert_store"}

// applyContext fills the connection's unset settings from the context that the user named, if any.
func (s *Settings) applyContext(environ map[string]string) error {
	if s.NATSContext == "" {
		return nil
	}
	home := cmp.Or(environ["HOME"], environ["USERPROFILE"])
	path := s.NATSContext
	if !strings.ContainsAny(path, `/\`) {
		path = filepath.Join(cmp.Or(environ["XDG_CONFIG_HOME"], filepath.Join(home, ".config")), "nats", "context", path+".json")
	}
	c, err := readContext(path)
	if err != nil {
		return fmt.Errorf("%sNATS_CONTEXT is %q, but %w", Prefix, s.NATSContext, err)
	}
	for _, file := range []*string{&c.Creds, &c.Nkey, &c.Cert, &c.Key, &c.CA} {
		*file = os.Expand(strings.TrimPrefix(*file, "file://"), func(name string) string { return environ[name] })
		if rest, ok := strings.CutPrefix(*file, "~"); ok {
			*file = home + rest
		}
	}
	if s.NATSCreds+s.NATSNkey+s.NATSUser+s.NATSToken == "" {
		s.NATSCreds, s.NATSNkey, s.NATSUser, s.NATSToken = c.Creds, c.Nkey, c.User, c.Token
		s.NATSPassword = cmp.Or(s.NATSPassword, c.Password)
	}
	if s.NATSCert+s.NATSKey == "" {
		s.NATSCert, s.NATSKey = c.Cert, c.Key
	}
	s.NATSURL, s.NATSCA = cmp.Or(s.NATSURL, c.URL, "nats://127.0.0.1:4222"), cmp.Or(s.NATSCA, c.CA)
	s.NATSDomain, s.NATSInbox, s.tlsFirst = cmp.Or(s.NATSDomain, c.Domain), cmp.Or(s.NATSInbox, c.InboxPrefix), c.TLSFirst
	return nil
}

func readContext(path string) (c natsContext, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return c, fmt.Errorf(`that context cannot be read; "nats context ls" lists those that exist: %w`, err)
	}
	var members map[string]any
	if errors.Join(json.Unmarshal(data, &c), json.Unmarshal(data, &members)) != nil { // the error could quote a password
		return c, fmt.Errorf("%s is not a context of the nats CLI", path)
	}
	for _, name := range unsupportedInContext {
		if value, _ := members[name].(string); value != "" {
			return c, fmt.Errorf("agentfold cannot use its %q; remove that, or use the other %sNATS_ settings", name, Prefix)
		}
	}
	return c, nil
}
