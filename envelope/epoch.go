package envelope

import (
	"errors"
	"strconv"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Epoch identifies one run of a runtime, by a number or a text label. The zero value means that an event names no epoch.
type Epoch struct {
	label    string
	number   int64
	numbered bool
}

// EpochNumber returns a numbered epoch. The highest number is the newest.
func EpochNumber(n int64) Epoch { return Epoch{number: n, numbered: true} }

// EpochLabel returns a labelled epoch. Labels are ordered by their first appearance in the log.
func EpochLabel(label string) Epoch { return Epoch{label: label} }

// ParseEpoch reads an epoch from a flag or a URL, where a number and a label that looks like one cannot be told apart.
func ParseEpoch(text string) Epoch {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 0 && strconv.FormatInt(n, 10) == text {
		return EpochNumber(n)
	}
	return EpochLabel(text)
}

// IsZero reports whether there is no epoch.
func (e Epoch) IsZero() bool { return e == Epoch{} }

// Number returns the number of a numbered epoch.
func (e Epoch) Number() (int64, bool) { return e.number, e.numbered }

// String returns the label, or the number in decimal.
func (e Epoch) String() string {
	if e.numbered {
		return strconv.FormatInt(e.number, 10)
	}
	return e.label
}

func (e Epoch) appendJSON(dst []byte) []byte {
	switch {
	case e.numbered:
		return strconv.AppendInt(dst, e.number, 10)
	case e.label == "":
		return append(dst, "null"...)
	}
	return jsonx.AppendString(dst, e.label)
}

// MarshalJSON gives a number, a string or null.
func (e Epoch) MarshalJSON() ([]byte, error) { return e.appendJSON(nil), nil }

// UnmarshalJSON reads a number, a string or null.
func (e *Epoch) UnmarshalJSON(data []byte) error {
	v := jsonx.Value(data)
	switch n, whole := v.Int(); {
	case !v.Present():
		*e = Epoch{}
	case whole && n >= 0:
		*e = EpochNumber(n)
	case v.IsString():
		label := v.Text()
		if err := checkID("epoch", label); err != nil {
			return err
		}
		*e = EpochLabel(label)
	default:
		return errors.New(`"epoch" must be text or a whole number, 0 or more`)
	}
	return nil
}
