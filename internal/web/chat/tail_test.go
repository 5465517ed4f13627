package chat

import (
	"errors"
	"strings"
	"testing"
)

func TestALongRequestKeepsItsNewestMessages(t *testing.T) {
	message := func(id string, size int) string { return `{"` + id + `":["]}\"` + strings.Repeat("x", size) + `"]}` }
	request := func(messages ...string) string {
		return `{"body":{"messages":[1]},"messages" : [` + strings.Join(messages, ",") + `],"id":"s"}`
	}
	a, b, c, huge := message("a", 400), message("b", 400), message("c", 400), message("h", 2000)
	for given, want := range map[string]string{
		request(a, b):       request(a, b),
		request(a, b, c):    request(b, c),
		request(a, huge, c): request(a, c),
		request():           request(),
	} {
		if got, err := ReadTail(strings.NewReader(given), 1000); string(got) != want {
			t.Errorf("it gave %s, %v and not %s", got, err, want)
		}
	}
	for given, want := range map[string]error{request(a, huge): ErrTooLarge, huge: ErrTooLarge, request(a, "1"): ErrInvalid} {
		if _, err := ReadTail(strings.NewReader(given), 1000); !errors.Is(err, want) {
			t.Errorf("%.60s gave %v and not %v", given, err, want)
		}
	}
}
