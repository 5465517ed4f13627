package subjects

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxSessionBytes is the longest session id.
const MaxSessionBytes = 256

// CheckSession says why id cannot name a session, or returns nil.
func CheckSession(id string) error {
	switch {
	case id == "":
		return errors.New("the session id is empty")
	case len(id) > MaxSessionBytes:
		return fmt.Errorf("the session id has %d bytes; the limit is %d", len(id), MaxSessionBytes)
	case !utf8.ValidString(id):
		return errors.New("the session id is not valid UTF-8")
	}
	return nil
}

// InSubject spells a session id for a subject: white space, control bytes, "=", a token that would be a wildcard and a
// dot that would leave a token empty are written =XX.
func InSubject(id string) string {
	return escape(id, func(i int) bool {
		c := id[i]
		if c == '*' || c == '>' {
			return (i > 0 && !separates(id, i-1)) || (i+1 < len(id) && !separates(id, i+1))
		}
		return c > ' ' && c != 0x7f && c != '='
	})
}

// InKey spells a session id for a KV key, which allows only letters, digits, "-", "_", "/" and dots between tokens.
func InKey(id string) string {
	return escape(id, func(i int) bool {
		c := id[i]
		return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '-' || c == '_' || c == '/'
	})
}

// separates reports whether the byte at i is a dot that can stand as it is.
func separates(id string, i int) bool {
	return id[i] == '.' && i > 0 && i < len(id)-1 && id[i-1] != '.'
}

func escape(id string, legal func(i int) bool) string {
	var out []byte // stays nil while nothing needs escaping
	for i := range len(id) {
		switch {
		case separates(id, i) || id[i] != '.' && legal(i):
			if out != nil {
				out = append(out, id[i])
			}
		case out == nil:
			out = fmt.Appendf([]byte(id[:i]), "=%02X", id[i])
		default:
			out = fmt.Appendf(out, "=%02X", id[i])
		}
	}
	if out == nil {
		return id
	}
	return string(out)
}

// Unescape reads a session id from its spelling in a subject or a key. Text that is neither spelling of any id, such as
// "a=b", is the id itself, so that no spelling reaches a session outside the prefix that it shows.
func Unescape(spelled string) string {
	if !strings.Contains(spelled, "=") {
		return spelled
	}
	var out []byte
	for i := 0; i < len(spelled); i++ {
		c := spelled[i]
		if c == '=' {
			n, err := strconv.ParseUint(spelled[i+1:min(i+3, len(spelled))], 16, 8)
			if err != nil {
				return spelled
			}
			c = byte(n)
			i += 2
		}
		out = append(out, c)
	}
	if id := string(out); InSubject(id) == spelled || InKey(id) == spelled {
		return id
	}
	return spelled
}

// OtherSpellings returns what a subject may have in place of InSubject(id) and still name the session: its spelling for
// keys, and an id with "=" left as it stands.
func OtherSpellings(id string) (spellings []string) {
	if key := InKey(id); key != InSubject(id) {
		spellings = append(spellings, key)
	}
	if id != InSubject(id) && id == strings.ReplaceAll(InSubject(id), "=3D", "=") && Unescape(id) == id {
		spellings = append(spellings, id)
	}
	return spellings
}
