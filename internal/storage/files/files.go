// Package files keeps the files of prompts, replies and tool results in a session's part of the object store.
//
// A file's id is the names of its objects, a hyphen, and its media type in base64. An object's name is a hash of its
// content, so storing a file twice stores it once, and a file has the same id in a fork and after an import.
package files

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"mime"
	"regexp"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/store"
)

const (
	// objectBytes is the most that one object holds of a file. In base64, that still fits one event of an export.
	objectBytes = envelope.MaxFileBytes / 2
	// nameLength is that of an object's name: an "f", which no stored payload's name can be mistaken for, and 16 bytes in hex.
	nameLength   = 33
	maxTypeBytes = 200
	unknownType  = "application/octet-stream"
)

var (
	// ErrNotFound says that a session has no file with some id.
	ErrNotFound = errors.New("the session has no such file")
	// ErrInvalid is wrapped by the error for a file that cannot be stored as it is.
	ErrInvalid = fmt.Errorf("%w: a file", envelope.ErrInvalidEvent)

	idPattern = regexp.MustCompile(`^((?:f[0-9a-f]{32}){1,2})-([A-Za-z0-9_-]{1,300})$`)
)

// PutObject stores one object of a session.
type PutObject func(name string, data []byte) error

// Put stores a file and describes it.
func Put(put PutObject, mediaType string, data []byte) (file envelope.Attachment, err error) {
	if len(data) > envelope.MaxFileBytes {
		return file, fmt.Errorf("%w has %d bytes; the limit is %d MiB", ErrInvalid, len(data), envelope.MaxFileBytes>>20)
	}
	if file.MediaType, err = cleanType(mediaType); err != nil {
		return file, err
	}
	for at := 0; at == 0 || at < len(data); at += objectBytes {
		content := data[at:min(at+objectBytes, len(data))]
		sum := sha256.Sum256(content)
		name := "f" + hex.EncodeToString(sum[:16])
		if err := put(name, content); err != nil {
			return file, err
		}
		file.FileID += name
	}
	file.FileID += "-" + base64.RawURLEncoding.EncodeToString([]byte(file.MediaType))
	file.Size = len(data)
	return file, nil
}

// Read returns a file's media type and content.
func Read(ctx context.Context, st *store.Store, session, id string) (mediaType string, data []byte, err error) {
	names, mediaType := parseID(id)
	if names == nil {
		return "", nil, ErrNotFound
	}
	for _, name := range names {
		content, err := st.Object(ctx, session, name)
		if errors.Is(err, store.ErrNotFound) {
			return "", nil, ErrNotFound
		} else if err != nil {
			return "", nil, err
		}
		if data == nil {
			data = content
		} else {
			data = append(data, content...)
		}
	}
	return mediaType, data, nil
}

// parseID returns no names for a text that is not an id.
func parseID(id string) (names []string, mediaType string) {
	match := idPattern.FindStringSubmatch(id)
	if match == nil {
		return nil, ""
	}
	given, err := base64.RawURLEncoding.DecodeString(match[2])
	if mediaType, _ = cleanType(string(given)); err != nil || mediaType != string(given) {
		return nil, ""
	}
	for name := range slices.Chunk([]byte(match[1]), nameLength) {
		names = append(names, string(name))
	}
	return names, mediaType
}

func cleanType(given string) (string, error) {
	name, parameters, err := mime.ParseMediaType(cmp.Or(given, unknownType))
	clean := mime.FormatMediaType(name, parameters)
	if err != nil || !strings.Contains(name, "/") || clean == "" || len(clean) > maxTypeBytes {
		return "", fmt.Errorf("%w has the type %.80q, which is not a media type such as image/png", ErrInvalid, given)
	}
	return clean, nil
}

// Check returns an error unless the session has the file with this id.
func Check(ctx context.Context, st *store.Store, session, id string) error {
	names, _ := parseID(id)
	for _, name := range names {
		if has, err := st.HasObject(ctx, session, name); err != nil {
			return err
		} else if !has {
			names = nil
		}
	}
	if names == nil {
		return fmt.Errorf("%w with the id %.80q has not been uploaded to this session", ErrInvalid, id)
	}
	return nil
}
