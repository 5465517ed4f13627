package envelope

import (
	"fmt"
	"strings"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// readTime reads RFC 3339, or Unix milliseconds. It also accepts what databases and strftime write: a space in place of
// the T, and a zone that has no colon or, for UTC, is left out.
func readTime(m jsonx.Member) (t time.Time, err error) {
	const lastMilli = 253402300799999 // the end of the year 9999
	if text := m.Value.Bytes(); text != nil {
		if err = t.UnmarshalText(text); err != nil && len(text) < 64 {
			for _, zone := range []string{"", "Z07:00", "Z0700"} {
				if t, err = time.Parse("2006-01-02T15:04:05"+zone, strings.Replace(string(text), " ", "T", 1)); err == nil {
					break
				}
			}
		}
		if t = t.UTC(); err == nil && t.Year() >= 0 && t.Year() <= 9999 {
			return t, nil
		}
	} else if ms, ok := m.Value.Float(); ok && ms >= 0 && ms <= lastMilli {
		return time.UnixMilli(int64(ms)).UTC(), nil
	}
	return time.Time{}, fmt.Errorf("%q must be an RFC 3339 time or Unix milliseconds", m.Name)
}

// timeCache remembers the last timestamp up to its second, which the next one usually shares.
type timeCache struct {
	text   [len(`"2006-01-02T15:04:05`)]byte
	second time.Time
}

func (c *timeCache) read(m *jsonx.Member) (time.Time, error) {
	v := m.Value
	const fractionAt = len(c.text) + 1
	if len(v) < fractionAt+len(`0Z"`) || len(v) > fractionAt+len(`000000000Z"`) || v[fractionAt-1] != '.' || v[len(v)-2] != 'Z' {
		return readTime(*m)
	}
	fraction := v[fractionAt : len(v)-2]
	nanoseconds, plain := jsonx.Digits(fraction)
	if plain && string(v[:len(c.text)]) == string(c.text[:]) {
		for range 9 - len(fraction) {
			nanoseconds *= 10
		}
		return c.second.Add(time.Duration(nanoseconds)), nil
	}
	t, err := readTime(*m)
	if err == nil && plain {
		copy(c.text[:], v)
		c.second = t.Add(-time.Duration(t.Nanosecond()))
	}
	return t, err
}
