package store

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/subjects"
)

// The subjects of an object store cannot be filtered by session, so a catalog lists each session's. It is made from the
// stream, whoever wrote that, and only as far as it is needed. It lies with the snapshots, and may be lost like them.
const (
	catalogPrefix = "object."
	catalogEndKey = "objects"
	ownerBytes    = 10
)

// catalogEntry is a subject of the objects' stream: a description, or the chunks of an upload.
type catalogEntry struct {
	Subject string    `json:"subject"`
	Seq     uint64    `json:"seq"` // of its first message
	Time    time.Time `json:"time"`
}

// catalogEnd says how far the stream has been catalogued.
type catalogEnd struct {
	ID  string `json:"id"`
	Seq uint64 `json:"seq"`
}

// ownerOf stands for a session in one token.
func ownerOf(session string) string {
	sum := sha256.Sum256([]byte(session))
	return fmt.Sprintf("%x", sum[:ownerBytes])
}

// chunkOwner returns the owner that PutObject has put into a NUID, or "" for a stock client's.
func chunkOwner(nuid string) string {
	if owner, _, found := strings.Cut(nuid, "-"); found && len(owner) == 2*ownerBytes && objectNUID.MatchString(nuid) {
		return owner
	}
	return ""
}

// parseObjectSubject returns the NUID of a subject of chunks, or the session and the id of a description's.
func (s *Store) parseObjectSubject(subject string) (nuid, session, id string) {
	if nuid, ok := strings.CutPrefix(subject, s.objectSubject("C", "")); ok {
		return nuid, "", ""
	}
	name, _ := base64.URLEncoding.DecodeString(strings.TrimPrefix(subject, s.objectSubject("M", "")))
	if dot := strings.LastIndexByte(string(name), '.'); dot > 0 { // an id has no dot
		return "", subjects.Unescape(string(name[:dot])), string(name[dot+1:])
	}
	return "", "", ""
}

func (s *Store) ownerOfSubject(subject string) string {
	nuid, session, _ := s.parseObjectSubject(subject)
	if session != "" {
		return ownerOf(session)
	}
	return chunkOwner(nuid)
}

// catalog brings the catalog up to date, and returns one owner's entries by key, or everyone's for "*". On a full store it
// returns the same, and leaves the catalog behind.
func (s *Store) catalog(ctx context.Context, owner string) (map[string]catalogEntry, error) {
	entries := map[string]catalogEntry{}
	info, err := s.Info(ctx, objectsStream(s.NS))
	if err != nil || info.State.LastSeq == 0 {
		return nil, err
	}
	var end catalogEnd
	value, _, err := s.Snapshots.Get(ctx, catalogEndKey)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return nil, err
	}
	if jsonx.Unmarshal(value, &end) != nil || end.ID != ID(info) || end.Seq > info.State.LastSeq {
		end = catalogEnd{}
	}
	full := false
	put := func(key string, value any) (err error) {
		if !full {
			err = s.Snapshots.Put(ctx, key, jsonx.Must(value))
		}
		if errors.Is(err, ErrFull) {
			full, err = true, nil
		}
		return err
	}
	if end.Seq < info.State.LastSeq {
		seen := map[string]bool{}
		err = s.Scan(ctx, Reader{Stream: info.Config.Name, After: envelope.Position{Seq: end.Seq}, HeadersOnly: true, Handle: func(r *Record) error {
			whose := s.ownerOfSubject(r.Subject)
			if whose == "" || seen[r.Subject] {
				return nil
			}
			key, entry := fmt.Sprint(catalogPrefix, whose, ".", r.Seq), catalogEntry{r.Subject, r.Seq, r.Time}
			if seen[r.Subject] = true; whose == owner {
				entries[key] = entry
			}
			return put(key, entry)
		}})
		if err == nil {
			err = put(catalogEndKey, catalogEnd{ID(info), info.State.LastSeq})
		}
		if err != nil {
			return nil, err
		}
	}
	return entries, s.Snapshots.Each(ctx, catalogPrefix+owner+".*", func(key string, value []byte, _ uint64) error {
		var entry catalogEntry
		if jsonx.Unmarshal(value, &entry) == nil && s.ownerOfSubject(entry.Subject) != "" {
			entries[key] = entry
		}
		return nil
	})
}

// HasObjects reports whether a session has stored a payload, or a part of one.
func (s *Store) HasObjects(ctx context.Context, session string) (bool, error) {
	entries, err := s.catalog(ctx, ownerOf(session))
	return len(entries) > 0, err
}

// RemoveObjects removes a session's payloads and unfinished uploads, but for those that were stored since a time and those
// that needed reports. It leaves no marker.
func (s *Store) RemoveObjects(ctx context.Context, session string, since time.Time, needed func(id string) (bool, error)) error {
	entries, err := s.catalog(ctx, ownerOf(session))
	if len(entries) == 0 || err != nil {
		return err
	}
	stream, kept := objectsStream(s.NS), map[string]bool{}
	for key, entry := range entries {
		_, _, id := s.parseObjectSubject(entry.Subject)
		if id == "" {
			continue
		}
		nuid, err := s.removeObject(ctx, entry.Subject, func(r *Record) (bool, error) {
			if recent, err := s.StoredSince(ctx, stream, r.Time, since); recent || err != nil {
				return recent, err
			}
			return needed(id)
		})
		if kept[nuid] = true; err == nil && nuid == "" {
			err = s.Snapshots.Purge(ctx, key)
		}
		if err != nil {
			return err
		}
	}
	for key, entry := range entries {
		if nuid, _, _ := s.parseObjectSubject(entry.Subject); nuid == "" || kept[nuid] {
			continue
		}
		recent, err := s.StoredSince(ctx, stream, entry.Time, since)
		if err == nil && !recent {
			if err = s.Purge(ctx, stream, entry.Subject, 0); err == nil {
				err = s.Snapshots.Purge(ctx, key)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// removeObject removes a description unless keep objects, and returns the NUID of the one that is there afterwards.
func (s *Store) removeObject(ctx context.Context, subject string, keep func(*Record) (bool, error)) (nuid string, err error) {
	stream := objectsStream(s.NS)
	for { // it may be renewed meanwhile
		r, err := s.Get(ctx, stream, Query{Last: subject})
		if errors.Is(err, ErrNotFound) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		if info, ok := parseDescription(r.Data); ok {
			if kept, err := keep(&r); kept || err != nil {
				return info.NUID, err
			}
			// Only the description leads to a stock client's chunks, so they go first. The others are in the catalog.
			if chunkOwner(info.NUID) == "" {
				if err := s.Purge(ctx, stream, s.objectSubject("C", info.NUID), 0); err != nil {
					return "", err
				}
			}
		}
		if err := s.Purge(ctx, stream, subject, r.Seq+1); err != nil {
			return "", err
		}
	}
}

// CollectObjects removes the chunks that no description names and that have not grown for a while: those of uploads that
// were abandoned or replaced. It returns when each session last stored an object.
func (s *Store) CollectObjects(ctx context.Context, idle time.Duration) (lastStored map[string]time.Time, err error) {
	stream := objectsStream(s.NS)
	info, err := s.Info(ctx, stream)
	if err != nil {
		return nil, err
	}
	entries, err := s.catalog(ctx, "*")
	if err != nil {
		return nil, err
	}
	newest, named := map[string]time.Time{}, map[string]bool{}
	err = s.Scan(ctx, Reader{Stream: stream, Filters: []string{s.objectSubject("C", ">")}, HeadersOnly: true, Handle: func(r *Record) error {
		newest[r.Subject] = r.Time
		return nil
	}})
	if err != nil {
		return nil, err
	}
	lastStored = map[string]time.Time{}
	err = s.Scan(ctx, Reader{Stream: stream, Filters: []string{s.objectSubject("M", ">")}, Handle: func(r *Record) error {
		if description, ok := parseDescription(r.Data); ok {
			named[s.objectSubject("C", description.NUID)] = true
		}
		if _, session, _ := s.parseObjectSubject(r.Subject); subjects.CheckSession(session) == nil {
			named[r.Subject], lastStored[session] = true, r.Time
		}
		return nil
	}})
	if err != nil {
		return nil, err
	}
	for subject, at := range newest {
		if !named[subject] && info.TimeStamp.Sub(at) > idle && !strings.ContainsAny(subject, "*>") {
			if err := s.Purge(ctx, stream, subject, 0); err != nil {
				return nil, err
			}
			delete(newest, subject)
		}
	}
	for key, entry := range entries {
		if _, chunks := newest[entry.Subject]; !chunks && !named[entry.Subject] {
			if err := s.Snapshots.Purge(ctx, key); err != nil {
				return nil, err
			}
		}
	}
	return lastStored, nil
}
