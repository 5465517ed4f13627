package store

import (
	"errors"
	"testing"
)

func TestOldServersAreRefused(t *testing.T) {
	for version, refused := range map[string]bool{"1.4.1": true, "2.9.25": true, "2.11.9": true, "2.12.1": true, "2.12.2": false, "2.15.3-RC.1": false, "3.0.0": false} {
		if err := checkVersion(version); errors.Is(err, ErrUnfit) != refused {
			t.Errorf("%s: %v", version, err)
		}
	}
}
