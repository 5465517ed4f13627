// Package auth signs and verifies the gateway's tokens, and says what each allows.
package auth

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/agentfold/agentfold/subjects"
)

// Right is one thing that a token may do with the sessions in its scope.
type Right string

// The rights.
const (
	View    Right = "view"    // the conversation as it stands, for sharing: no log, no earlier versions, no list
	Read    Right = "read"    // all that View allows, and replays, pages, lists and read marks
	Publish Right = "publish" // a runtime's side: its events and its inbox
	Answer  Right = "answer"  // a person's side: answers, cancels, prompts, and a session's title and labels
	Delete  Right = "delete"
	Monitor Right = "monitor" // metrics and status, and no conversation
)

var allRights = []Right{View, Read, Publish, Answer, Delete, Monitor}

// Grant is what a token says.
type Grant struct {
	Subject string  `json:"subject"` // the user, who is recorded in answers and owns read marks
	Rights  []Right `json:"rights"`
	subjects.Scope
	Expires time.Time `json:"expiresAt,omitzero"`
}

// Allows reports whether the grant has a right. Read includes View and Monitor; no other right includes another.
func (g *Grant) Allows(right Right) bool {
	return slices.Contains(g.Rights, right) || (right == View || right == Monitor) && slices.Contains(g.Rights, Read)
}

// LocalUser is the subject of whoever reaches a gateway that has no secret, and of the command line.
const LocalUser = "local"

// Local is the grant of a gateway that has no secret.
func Local() *Grant {
	return &Grant{Subject: LocalUser, Rights: allRights, Scope: subjects.Scope{All: true}}
}

const (
	minSecretBytes  = 32 // the size of the hash, as RFC 7518 demands for HS256
	maxSubjectBytes = 256
)

func (g *Grant) check() error {
	switch {
	case g.Subject == "":
		return errors.New(`it names no user ("sub")`)
	case len(g.Subject) > maxSubjectBytes:
		return fmt.Errorf("its user is longer than %d bytes", maxSubjectBytes)
	case !g.All && g.Prefix == "" && len(g.Sessions) == 0:
		return errors.New(`it has no scope ("sessions", "prefix" or "all")`)
	case len(g.Rights) == 0:
		return errors.New(`it has no "rights"`)
	}
	for _, right := range g.Rights {
		if !slices.Contains(allRights, right) {
			return fmt.Errorf("%q is not a right; the rights are view, read, publish, answer, delete and monitor", right)
		}
	}
	for _, session := range g.Sessions {
		if err := subjects.CheckSession(session); err != nil {
			return err
		}
	}
	return nil
}

// ErrExpired is Verify's error for a token that is valid but has expired.
var ErrExpired = errors.New("the token has expired; get a new one")

// Key signs and verifies HS256 tokens.
type Key struct {
	secret []byte
	parser *jwt.Parser
}

// NewKey refuses a secret that is short enough to be guessed from a token.
func NewKey(secret string) (*Key, error) {
	if n := len(strings.TrimSpace(secret)); n < minSecretBytes {
		return nil, fmt.Errorf(`AGENTFOLD_AUTH_SECRET has %d bytes and needs at least %d; make one with "openssl rand -hex 32"`, n, minSecretBytes)
	}
	parser := jwt.NewParser(jwt.WithValidMethods([]string{jwt.SigningMethodHS256.Alg()}), jwt.WithExpirationRequired())
	return &Key{secret: []byte(secret), parser: parser}, nil
}

type claims struct {
	jwt.RegisteredClaims
	Rights []Right `json:"rights"`
	subjects.Scope
}

// Sign returns a token for the grant.
func (k *Key) Sign(g Grant) (string, error) {
	if err := g.check(); err != nil {
		return "", fmt.Errorf("cannot make this token: %w", err)
	}
	registered := jwt.RegisteredClaims{Subject: g.Subject, ExpiresAt: jwt.NewNumericDate(g.Expires)}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims{registered, g.Rights, g.Scope}).SignedString(k.secret)
}

// audience is what a token's "aud" must include, if it has one: its secret may sign tokens for other services too.
const audience = "agentfold"

// Verify returns a token's grant. Its errors never quote the token.
func (k *Key) Verify(token string) (*Grant, error) {
	var c claims
	parsed, err := k.parser.ParseWithClaims(token, &c, func(*jwt.Token) (any, error) { return k.secret, nil })
	switch {
	case errors.Is(err, jwt.ErrTokenExpired):
		return nil, ErrExpired
	case errors.Is(err, jwt.ErrTokenRequiredClaimMissing):
		return nil, errors.New(`the token has no expiry ("exp")`)
	case errors.Is(err, jwt.ErrTokenNotValidYet):
		return nil, errors.New(`the token is not valid yet ("nbf")`)
	case errors.Is(err, jwt.ErrTokenSignatureInvalid):
		return nil, errors.New("the token was not signed with HS256 and this gateway's secret")
	case err != nil:
		return nil, errors.New(`the token is malformed; "agentfold token" makes one`)
	case len(c.Audience) > 0 && !slices.Contains(c.Audience, audience):
		return nil, fmt.Errorf(`the token is for another audience; leave "aud" out, or include %q`, audience)
	}
	if _, critical := parsed.Header["crit"]; critical { // RFC 7515 forbids ignoring these, and none is known here
		return nil, errors.New(`the token needs an extension ("crit") that the gateway does not have`)
	}
	g := &Grant{Subject: c.Subject, Rights: c.Rights, Scope: c.Scope, Expires: c.ExpiresAt.UTC()}
	if err := g.check(); err != nil {
		return nil, fmt.Errorf("the token cannot be used: %w", err)
	}
	return g, nil
}
