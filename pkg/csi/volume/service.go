// Package volume holds the rules for volumes, attachments and snapshots in one cloud. Every
// operation may be repeated or interrupted at any point, and succeeds only once the cloud has
// finished the work.
package volume

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/inflight"
	"github.com/moorline/moorline/pkg/expectations"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

const (
	defaultPollInterval = time.Second
	// defaultTimeout bounds an operation whose caller set no deadline.
	defaultTimeout = 5 * time.Minute
	// maxReplyTime is kept back from the caller's deadline, so that the error can say what was awaited.
	maxReplyTime = 5 * time.Second
)

// Options are the settings of a Service.
type Options struct {
	// Cluster is written on everything that the Service creates.
	Cluster string
	// Settings returns the current [BlockStorage] section.
	Settings func() config.BlockStorage
	// PollInterval is the least time between two shared reads. Zero means a second.
	PollInterval time.Duration
}

// Service carries out operations in one cloud.
type Service struct {
	options Options
	cinder  *cinder.Client
	nova    *nova.Client
	started time.Time
	// skew is how far Cinder's clock is ahead of ours.
	skew func() time.Duration

	running   inflight.Set
	servers   serverLocks
	volumes   reader[cinder.Volume]
	snapshots reader[cinder.Snapshot]
	backups   reader[cinder.Backup]

	zones       *cache.Value[[]string]
	types       *cache.Value[[]cinder.VolumeType]
	defaultType *cache.Value[cinder.VolumeType]
	quotas      *cache.Value[[]cinder.Quota]

	// Losing any of these in a restart delays work or costs a duplicate that is cleared later.
	creates    *expectations.Store[string] // by kind and name
	accepted   *expectations.Store[string] // by volume and server: an attach that Nova answered
	announced  syncMap[Snapshot]           // by name: a snapshot that was reported as not ready
	staleSince syncMap[time.Time]          // by volume and record: when Nova first denied an attachment
	unwanted   syncMap[bool]               // by ID: a backup whose deletion was asked for and has to wait
}

// New returns a Service. It makes no request.
func New(cloud *openstack.Client, options Options) *Service {
	options.PollInterval = cmp.Or(options.PollInterval, defaultPollInterval)
	client := cinder.New(cloud)
	return &Service{
		options: options,
		cinder:  client,
		nova:    nova.New(cloud),
		started: time.Now(),
		skew:    func() time.Duration { return cloud.Skew(openstack.Volume) },

		zones:       cache.NewValue(client.Zones),
		types:       cache.NewValue(client.VolumeTypes),
		defaultType: cache.NewValue(client.DefaultVolumeType),
		quotas:      cache.NewValue(client.QuotaSet),

		creates:  expectations.New[string](listLagPolls * options.PollInterval),
		accepted: expectations.New[string](attachWindow),
		volumes: newReader(options.PollInterval, client.VolumePage, client.Volume,
			func(v cinder.Volume) string { return v.ID }),
		snapshots: newReader(options.PollInterval,
			func(ctx context.Context, page cinder.PageRequest) (openstack.Page[cinder.Snapshot], error) {
				return client.SnapshotPage(ctx, "", page)
			},
			client.Snapshot, func(s cinder.Snapshot) string { return s.ID }),
		backups: newReader(options.PollInterval, client.BackupPage, client.Backup,
			func(b cinder.Backup) string { return b.ID }),
	}
}

// operation is one call's progress.
type operation struct {
	// key names what the operation holds, in words fit for an error.
	key     string
	started time.Time
	// awaiting says what the cloud has yet to do. Until it is set, reads are not delayed.
	awaiting string
}

func volumeKey(id string) string { return "volume " + id }

// exclusively runs work while no other operation holds key.
func exclusively[T any](ctx context.Context, s *Service, key string, work func(
	context.Context, *operation,
) (T, error)) (T, error) {
	var none T
	end, ok := s.running.Begin(key)
	if !ok {
		return none, fail(Busy, "another operation on %s is in progress; this one will be tried again", key)
	}
	defer end()

	timeout := defaultTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = time.Until(deadline)
		timeout -= min(timeout/10, maxReplyTime)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	op := &operation{key: key, started: time.Now()}
	result, err := work(ctx, op)
	if err != nil && KindOf(err) == 0 && op.awaiting != "" && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return none, fail(Pending, "%s: still waiting after %s for %s", key, timeout.Round(time.Second), op.awaiting)
	}
	return result, err
}

// exclusivelyDo is exclusively for work with no result.
func exclusivelyDo(ctx context.Context, s *Service, key string, work func(context.Context, *operation) error) error {
	_, err := exclusively(ctx, s, key, func(ctx context.Context, op *operation) (struct{}, error) {
		return struct{}{}, work(ctx, op)
	})
	return err
}

// follow reads a volume again and again until step is done with it or fails.
func (s *Service) follow(ctx context.Context, op *operation, id string, step func(
	cinder.Volume,
) (done bool, err error)) (cinder.Volume, error) {
	for {
		v, err := s.volumes.poll(ctx, op, id)
		if err != nil {
			return v, explainNotFound(err)
		}
		if done, err := step(v); done || err != nil {
			return v, err
		}
		op.awaiting = cmp.Or(op.awaiting, "Cinder to show the change")
	}
}

// explainNotFound gives the cloud's "not found" its kind, where that is the operation's answer.
func explainNotFound(err error) error {
	if openstack.IsNotFound(err) {
		return fail(NotFound, "%w. %s", err, whyNotFound)
	}
	return err
}

// whyNotFound has two causes because the cloud gives one answer for both.
const whyNotFound = "It was deleted, or is not in the project and region that cloud.conf names"

func refused(err error) bool { return openstack.KindOf(err) == openstack.Invalid }
