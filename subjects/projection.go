package subjects

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Projection names one version of a user's projection or handler. The zero value stands for the built-in snapshots.
type Projection struct {
	Name    string `json:"name"`
	Version int    `json:"version"`
}

// A name has no "_", so that no two namespaces can give their projections the same bucket.
var projectionPattern = regexp.MustCompile(`^[a-z][a-z0-9-]{0,31}$`)

// Check says why p cannot name a projection, or returns nil.
func (p Projection) Check() error {
	if !projectionPattern.MatchString(p.Name) {
		return fmt.Errorf(`the projection's name %q must be 1 to 32 lower-case letters, digits or "-", starting with a letter`, p.Name)
	}
	if p.Version < 1 {
		return fmt.Errorf("the version of the projection %q must be 1 or more, not %d", p.Name, p.Version)
	}
	return nil
}

// String returns the form that stands in subjects, keys and commands, such as "usage_v2".
func (p Projection) String() string { return p.Name + "_v" + strconv.Itoa(p.Version) }

// ParseProjection is the inverse of Projection.String.
func ParseProjection(text string) (Projection, error) {
	name, version, _ := strings.Cut(text, "_v")
	p := Projection{Name: name}
	if p.Version, _ = strconv.Atoi(version); p.String() != text {
		return Projection{}, fmt.Errorf(`%q is not a projection's name and version, such as "usage_v1"`, text)
	}
	return p, p.Check()
}

// ProjectionBucket is the bucket that holds a projection's states, under SessionKey, and its checkpoints.
func (ns Namespace) ProjectionBucket(p Projection) string { return string(ns) + "_" + p.String() }
