package adapter

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// digest is a hash of what JSON means. White space, escapes, the spelling of numbers and the order of members do not
// count, since tools that save a file again change them. Published ids derive from it, so it must never change.
type digest uint64

// then hashes d followed by next.
func (d digest) then(next digest) digest {
	x := uint64(d)*0x9E3779B97F4A7C15 + bits.RotateLeft64(uint64(next), 23) + 1
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return digest(x ^ x>>31)
}

func (d digest) String() string { return strconv.FormatUint(uint64(d), 36) }

func hashText(text []byte) digest { return digest(xxh3.Hash(text)) }

func hashObject(o jsonx.Object) (sum digest) {
	for _, m := range o {
		value, _ := hashValue(m.Value)
		sum += hashText(m.Name).then(value)
	}
	return sum
}

// hashValue hashes the valid JSON value that data starts with, in one pass, and returns what follows it.
func hashValue(data []byte) (sum digest, rest []byte) {
	switch data = skipPunctuation(data); data[0] {
	case '{':
		for data = skipPunctuation(data[1:]); data[0] != '}'; data = skipPunctuation(data) {
			var name, value digest
			name, data = hashValue(data)
			value, data = hashValue(data)
			sum += name.then(value)
		}
		return sum.then('{'), data[1:]
	case '[':
		for data = skipPunctuation(data[1:]); data[0] != ']'; data = skipPunctuation(data) {
			var item digest
			item, data = hashValue(data)
			sum = sum.then(item)
		}
		return sum.then('['), data[1:]
	case '"':
		end := stringEnd(data)
		return hashText(jsonx.Value(data[:end]).Bytes()), data[end:]
	}
	end := 1
	for end < len(data) && data[end] > ' ' && data[end] != ',' && data[end] != ']' && data[end] != '}' {
		end++
	}
	if data[0] <= '9' {
		if number, ok := jsonx.Value(data[:end]).Float(); ok {
			return digest(math.Float64bits(number)).then('0'), data[end:]
		}
	}
	return hashText(data[:end]).then('w'), data[end:]
}

func skipPunctuation(data []byte) []byte {
	for data[0] <= ' ' || data[0] == ',' || data[0] == ':' {
		data = data[1:]
	}
	return data
}

// stringEnd returns the length of the string that data starts with: up to a quote after an even number of backslashes.
func stringEnd(data []byte) int {
	for end := 1; ; end++ {
		end += bytes.IndexByte(data[end:], '"')
		before := end
		for data[before-1] == '\\' {
			before--
		}
		if (end-before)%2 == 0 {
			return end + 1
		}
	}
}
