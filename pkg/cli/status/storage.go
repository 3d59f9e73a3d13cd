package status

import (
	"cmp"
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/ccm/providerid"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// maxLookups bounds the requests about single volumes, so that a large outage costs no more than a small one.
const maxLookups = 20

// storage is what the cluster and Cinder know about volumes.
type storage struct {
	volumes []v1.PersistentVolume
	byName  map[string]*v1.PersistentVolume
	// users names the PersistentVolumes of each Cinder ID.
	users   map[string][]string
	classes map[string]*storagev1.StorageClass
	// attachments is by PersistentVolume, and nodes gives a Node's name by its server's ID.
	attachments map[string][]storagev1.VolumeAttachment
	nodes       map[string]string

	clouds  []*cinderView
	lookups int
}

// cinderView reads each list of one cloud once, when it is first needed.
type cinderView struct {
	*cinder.Client
	volumes func() (volumeIndex, error)
	// snapshots and backups are by the ID of their volume.
	snapshots func() (map[string][]cinder.Snapshot, error)
	backups   func() (map[string][]cinder.Backup, error)
}

type volumeIndex struct{ byID, byName map[string][]cinder.Volume }

func groupBy[T any](items []T, key func(T) string) map[string][]T {
	groups := map[string][]T{}
	for _, item := range items {
		groups[key(item)] = append(groups[key(item)], item)
	}
	return groups
}

func (i inspector) newCinderView(ctx context.Context, cloud *openstack.Client) *cinderView {
	client := cinder.New(cloud)
	return &cinderView{
		Client: client,
		volumes: sync.OnceValues(func() (volumeIndex, error) {
			i.Progress("Cinder's volumes")
			all, err := client.Volumes(ctx)
			return volumeIndex{
				byID:   groupBy(all, func(v cinder.Volume) string { return v.ID }),
				byName: groupBy(all, func(v cinder.Volume) string { return v.Name }),
			}, err
		}),
		snapshots: sync.OnceValues(func() (map[string][]cinder.Snapshot, error) {
			all, err := client.Snapshots(ctx)
			return groupBy(all, func(s cinder.Snapshot) string { return s.VolumeID }), err
		}),
		backups: sync.OnceValues(func() (map[string][]cinder.Backup, error) {
			all, err := client.Backups(ctx)
			return groupBy(all, func(b cinder.Backup) string { return b.VolumeID }), err
		}),
	}
}

func (i inspector) readStorage(ctx context.Context) (*storage, error) {
	if i.Driver.Err != nil {
		return nil, i.Driver.Err
	}
	i.Progress("PersistentVolumes")
	volumes, volumesErr := i.Kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	classes, classesErr := i.Kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	attachments, attachmentsErr := i.Kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	nodes, nodesErr := i.Kube.Nodes(ctx)
	if err := cmp.Or(volumesErr, classesErr, attachmentsErr, nodesErr); err != nil {
		return nil, err
	}
	s := &storage{
		volumes: volumes.Items, byName: map[string]*v1.PersistentVolume{}, users: map[string][]string{},
		classes: map[string]*storagev1.StorageClass{}, nodes: map[string]string{},
		attachments: groupBy(attachments.Items, func(a storagev1.VolumeAttachment) string {
			return ptr.Deref(a.Spec.Source.PersistentVolumeName, "")
		}),
	}
	for at := range s.volumes {
		volume := &s.volumes[at]
		id := installation.CinderID(volume)
		s.byName[volume.Name], s.users[id] = volume, append(s.users[id], volume.Name)
	}
	for _, class := range classes.Items {
		s.classes[class.Name] = &class
	}
	for _, node := range nodes {
		if id, err := providerid.Parse(node.Spec.ProviderID); err == nil {
			s.nodes[id.Server] = node.Name
		}
	}
	for _, cloud := range i.Driver.Clouds {
		s.clouds = append(s.clouds, i.newCinderView(ctx, cloud))
	}
	return s, nil
}

func (s *storage) mayLookUp() bool {
	s.lookups++
	return s.lookups <= maxLookups
}

// find returns a nil view, and no error, only when every cloud has said that it has no such volume.
func (s *storage) find(ctx context.Context, id string, useLists bool) (cinder.Volume, *cinderView, error) {
	var unread error
	if useLists {
		for _, cloud := range s.clouds {
			listed, err := cloud.volumes()
			if found := listed.byID[id]; len(found) > 0 {
				return found[0], cloud, nil
			}
			unread = cmp.Or(unread, err)
		}
		// A list may be a moment behind.
		if unread != nil || !s.mayLookUp() {
			return cinder.Volume{}, nil, unread
		}
	}
	for _, cloud := range s.clouds {
		volume, err := cloud.Volume(ctx, id)
		if err == nil {
			return volume, cloud, nil
		}
		unread = cmp.Or(unread, openstack.IgnoreNotFound(err))
	}
	return cinder.Volume{}, nil, unread
}
