package store

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/subjects"
)

// Projection returns a projection's bucket, which need not exist. It has no ID.
func (s *Store) Projection(p subjects.Projection) *Bucket { return s.bucket(s.NS.ProjectionBucket(p)) }

// EnsureProjection creates a projection's bucket if it is missing, with the settings and replicas of the snapshots'.
func (s *Store) EnsureProjection(ctx context.Context, p subjects.Projection) (*Bucket, error) {
	b, layout := s.Projection(p), s.layout(s.Log.Partitions)
	want := layout[slices.IndexFunc(layout, func(c jetstream.StreamConfig) bool { return c.Name == s.Snapshots.Stream })]
	want.Name, want.Subjects, want.Description = b.Stream, []string{b.prefix + ">"}, "agentfold: the projection "+p.String()
	info, err := s.Info(ctx, b.Stream)
	if errors.Is(err, ErrNotSetUp) {
		if info, err = s.Info(ctx, s.Snapshots.Stream); err == nil {
			info, err = s.create(ctx, want, info.Config.Replicas)
		}
	}
	if err != nil {
		return nil, err
	}
	if b.ID = ID(info); b.ID == "" {
		return nil, unfit("it has a bucket %s that agentfold did not create; give the projection another name", b.Name)
	}
	if setting := missingSetting(info.Config, want); setting != "" {
		return nil, unfit(`the stream %s was edited and needs %s; set that back with "nats stream edit %[1]s"`, b.Stream, setting)
	}
	return b, nil
}

// DeleteProjection deletes a projection's bucket, if it exists.
func (s *Store) DeleteProjection(ctx context.Context, p subjects.Projection) error {
	return s.DeleteStream(ctx, s.Projection(p).Stream)
}

// FewKeys is Keys for a filter that matches few. It makes a request for each, and needs no consumer.
func (b *Bucket) FewKeys(ctx context.Context, filter string) (keys []string, err error) {
	for after := uint64(0); ; {
		r, err := b.store.Get(ctx, b.Stream, Query{Seq: after + 1, Next: b.prefix + filter})
		if errors.Is(err, ErrNotFound) {
			slices.Sort(keys)
			return slices.Compact(keys), nil
		}
		if err != nil {
			return nil, err
		}
		if after = r.Seq; !removed(&r) {
			keys = append(keys, r.Subject[len(b.prefix):])
		}
	}
}
