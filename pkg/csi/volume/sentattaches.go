package volume

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// attachWindow is how long after it was sent an unanswered attach may still take effect.
const attachWindow = 10 * time.Minute

// sentAttaches holds, by server, when an attach was sent that may yet take effect.
//
// Nova shows nothing of an attach while it waits for the server's lock, and goes on after its caller
// has given up. A detach that believed Nova then would leave the volume on the old server for good.
// So each attach is first recorded on the volume, as "server@unix-time", where any process finds it.
type sentAttaches map[string]time.Time

func (s *Service) cinderNow() time.Time { return time.Now().Add(s.skew()) }

func (s *Service) sentAttaches(v cinder.Volume) sentAttaches {
	sent := sentAttaches{}
	for entry := range strings.FieldsSeq(v.Metadata[attachesKey]) {
		serverID, text, _ := strings.Cut(entry, "@")
		seconds, err := strconv.ParseInt(text, 10, 64)
		if at := time.Unix(seconds, 0); err == nil && s.cinderNow().Sub(at).Abs() < attachWindow {
			sent[serverID] = at
		}
	}
	return sent
}

// String lists as many of the newest as fit in a metadata value.
func (sent sentAttaches) String() string {
	var text string
	for _, serverID := range slices.SortedFunc(maps.Keys(sent), func(a, b string) int {
		return sent[b].Compare(sent[a])
	}) {
		next := strings.TrimSpace(fmt.Sprintf("%s %s@%d", text, serverID, sent[serverID].Unix()))
		if len(next) <= MaxText {
			text = next
		}
	}
	return text
}

// attachMayLand reports when an attach was sent whose outcome this process does not know.
func (s *Service) attachMayLand(v cinder.Volume, serverID string) (sent time.Time, mayLand bool) {
	sent, mayLand = s.sentAttaches(v)[serverID]
	return sent, mayLand && s.accepted.Get(recordKey(v.ID, serverID)).Sent.Unix() != sent.Unix()
}

func (s *Service) storeAttaches(ctx context.Context, volumeID string, sent sentAttaches) error {
	return s.cinder.SetVolumeMetadata(ctx, volumeID, map[string]string{attachesKey: sent.String()})
}

func awaitingAttach(serverID string, sent time.Time) string {
	return fmt.Sprintf("the outcome of an attach to server %s that Nova did not answer, until %s at the latest",
		serverID, sent.Add(attachWindow).UTC().Format(time.RFC3339))
}

// serverLocks sends one server's attaches in turn. Nova takes them in turn anyway, and a request
// that queues there can time out and still take effect.
type serverLocks struct {
	mu   sync.Mutex
	last map[string]chan struct{}
}

// lock waits for everyone who asked earlier.
func (l *serverLocks) lock(ctx context.Context, serverID string) (func(), error) {
	released := make(chan struct{})
	l.mu.Lock()
	if l.last == nil {
		l.last = map[string]chan struct{}{}
	}
	previous := l.last[serverID]
	l.last[serverID] = released
	l.mu.Unlock()

	unlock := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.last[serverID] == released {
			delete(l.last, serverID)
		}
		close(released)
	}
	if previous == nil {
		return unlock, nil
	}
	select {
	case <-previous:
		return unlock, nil
	case <-ctx.Done():
		go func() {
			<-previous
			unlock()
		}()
		return nil, ctx.Err()
	}
}
