package subjects

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxSessionBytes is the longest session id.
const maxSessionBytes = 256

// CheckSession says why id cannot name a session, or returns nil.
func CheckSession(id string) error {
	switch {
	case id == "":
		return errors.New("the session id is empty")
	case len(id) > maxSessionBytes:
		return fmt.Errorf("the session id has %d bytes; the limit is %d", len(id), maxSessionBytes)
	case !utf8.ValidString(id):
		return errors.New("the session id is not valid UTF-8")
	}
	return nil
}

// inSubject escapes a session id for a subject: white space, control bytes, "=", a token that would be a wildcard and a
// dot that would leave a token empty are written =XX.
func inSubject(id string) string {
	return escape(id, func(i int) bool {
		c := id[i]
		if c == '*' || c == '>' {
			return (i > 0 && !isSeparator(id, i-1)) || (i+1 < len(id) && !isSeparator(id, i+1))
		}
		return c > ' ' && c != 0x7f && c != '='
	})
}

// InKey escapes a session id for a KV key, which allows only letters, digits, "-", "_", "/" and dots between tokens.
func InKey(id string) string {
	return escape(id, func(i int) bool {
		c := id[i]
		return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '-' || c == '_' || c == '/'
	})
}

// isSeparator reports whether the byte at i is a dot that needs no escape, because no token beside it is empty.
func isSeparator(id string, i int) bool {
	return id[i] == '.' && i > 0 && i < len(id)-1 && id[i-1] != '.'
}

func escape(id string, legal func(i int) bool) string {
	var out []byte // stays nil while nothing needs escaping
	for i := range len(id) {
		switch {
		case isSeparator(id, i) || id[i] != '.' && legal(i):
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

// Unescape reads a session id from a subject or a key. Text that no escaping could have produced, such as "a=b", is returned
// unchanged. Otherwise a publisher could use escapes to reach a session outside the prefix that its permissions allow.
func Unescape(escaped string) string {
	if !strings.Contains(escaped, "=") {
		return escaped
	}
	var out []byte
	for i := 0; i < len(escaped); i++ {
		c := escaped[i]
		if c == '=' {
			n, err := strconv.ParseUint(escaped[i+1:min(i+3, len(escaped))], 16, 8)
			if err != nil {
				return escaped
			}
			c = byte(n)
			i += 2
		}
		out = append(out, c)
	}
	if id := string(out); inSubject(id) == escaped || InKey(id) == escaped {
		return id
	}
	return escaped
}
