package subjects

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Scope is a set of sessions. The zero value holds none, so a claim that was left empty by mistake allows nothing.
type Scope struct {
	All bool `json:"all,omitempty"`
	// Prefix is a tenant. One that ends in a letter or digit must be followed by ".", "/" or ":", so that "acme" does
	// not reach "acme2.chat".
	Prefix   string   `json:"prefix,omitempty"`
	Sessions []string `json:"sessions,omitempty"`
}

// Covers reports whether the session is in the scope.
func (s Scope) Covers(session string) bool {
	if s.All || slices.Contains(s.Sessions, session) {
		return true
	}
	rest, ok := strings.CutPrefix(session, s.Prefix)
	if !ok || s.Prefix == "" {
		return false
	}
	if rest == "" || rest[0] == '.' || rest[0] == '/' || rest[0] == ':' {
		return true
	}
	last, _ := utf8.DecodeLastRuneInString(s.Prefix)
	return !unicode.IsLetter(last) && !unicode.IsNumber(last)
}
