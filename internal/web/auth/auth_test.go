package auth

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/agentfold/agentfold/subjects"
)

const secret = "4f1d7c0b9a6e48d2b35c8e7f10a9d6c4"

func TestScope(t *testing.T) {
	for _, c := range []struct {
		scope   subjects.Scope
		in, out []string
	}{
		{subjects.Scope{}, nil, []string{"a", ".a"}},
		{subjects.Scope{All: true}, []string{"a"}, nil},
		{subjects.Scope{Sessions: []string{"a", "b.c"}}, []string{"a", "b.c"}, []string{"a.b", "b", "A"}},
		{subjects.Scope{Prefix: "acme."}, []string{"acme.a", "acme.a.b"}, []string{"acme", "acme2.a"}},
		{subjects.Scope{Prefix: "acme"}, []string{"acme", "acme.a", "acme/a", "acme:a"}, []string{"acme2.a", "acme-corp.a"}},
		{subjects.Scope{Prefix: "run-", Sessions: []string{"x"}}, []string{"run-1", "x"}, []string{"run"}},
	} {
		for _, id := range c.in {
			if !c.scope.Covers(id) {
				t.Errorf("%+v does not cover %q", c.scope, id)
			}
		}
		for _, id := range c.out {
			if c.scope.Covers(id) {
				t.Errorf("%+v covers %q", c.scope, id)
			}
		}
	}
}

func TestTokenRoundTrip(t *testing.T) {
	key, _ := NewKey(secret)
	want := Grant{Subject: "u1", Rights: []Right{Read}, Scope: subjects.Scope{Prefix: "acme."}, Expires: time.Now().Add(time.Hour).Truncate(time.Second).UTC()}
	token, err := key.Sign(want)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := key.Verify(token); err != nil || !reflect.DeepEqual(*got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
	want.Expires = time.Now().Add(-time.Second)
	token, _ = key.Sign(want)
	if _, err := key.Verify(token); !errors.Is(err, ErrExpired) {
		t.Fatalf("an expired token gave %v", err)
	}
}

func TestRefusedTokens(t *testing.T) {
	key, _ := NewKey(secret)
	sign := func(method jwt.SigningMethod, with any, without string) string {
		c := jwt.MapClaims{"sub": "u1", "rights": []string{"read"}, "all": true, "prefix": "", "exp": time.Now().Add(time.Hour).Unix()}
		delete(c, without)
		token, err := jwt.NewWithClaims(method, c).SignedString(with)
		if err != nil {
			t.Fatal(err)
		}
		return token
	}
	if _, err := key.Verify(sign(jwt.SigningMethodHS256, []byte(secret), "")); err != nil {
		t.Fatalf("a token from another program: %v", err)
	}
	for token, want := range map[string]string{
		"nonsense": "malformed",
		sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, ""): "not signed",
		sign(jwt.SigningMethodHS512, []byte(secret), ""):                  "not signed",
		sign(jwt.SigningMethodHS256, []byte(secret+"x"), ""):              "not signed",
		sign(jwt.SigningMethodHS256, []byte(secret), "exp"):               "no expiry",
		sign(jwt.SigningMethodHS256, []byte(secret), "all"):               "no scope",
		sign(jwt.SigningMethodHS256, []byte(secret), "sub"):               "no user",
		sign(jwt.SigningMethodHS256, []byte(secret), "rights"):            "rights",
	} {
		if _, err := key.Verify(token); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestShortSecretIsRefused(t *testing.T) {
	for _, weak := range []string{"", secret[:31], "x" + strings.Repeat(" ", 40)} {
		if _, err := NewKey(weak); err == nil {
			t.Errorf("%q was accepted", weak)
		}
	}
}

func TestATokenForAnotherServiceIsRefused(t *testing.T) {
	key, _ := NewKey(secret)
	for _, c := range []struct {
		audience any
		header   string
		refusal  string
	}{
		{nil, "kid", ""}, {"agentfold", "kid", ""}, {[]string{"billing", "agentfold"}, "kid", ""},
		{"billing", "kid", "another audience"}, {[]string{"billing"}, "kid", "another audience"}, {nil, "crit", "extension"},
	} {
		token := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{
			"sub": "u", "exp": time.Now().Add(time.Hour).Unix(), "rights": []Right{Read}, "all": true, "aud": c.audience,
		})
		token.Header[c.header] = []string{"b64"}
		text, _ := token.SignedString([]byte(secret))
		if _, err := key.Verify(text); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
