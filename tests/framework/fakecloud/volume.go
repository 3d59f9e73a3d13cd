package fakecloud

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
)

// Volume is a Cinder volume.
type Volume struct {
	Stored
	Zone           string   `json:"availability_zone"`
	Type           string   `json:"volume_type"`
	Multiattach    bool     `json:"multiattach"`
	Encrypted      bool     `json:"encrypted"`
	Bootable       string   `json:"bootable"`
	SnapshotID     Nullable `json:"snapshot_id"`
	SourceVolumeID Nullable `json:"source_volid"`
	// Attachments has only those that are complete. The others are in State.Attachments.
	Attachments []VolumeAttachment `json:"attachments"`
	// SchedulerHints is the JSON that came with the request.
	SchedulerHints string `json:"-"`

	previousStatus string
}

// VolumeAttachment is an attachment as its volume shows it.
type VolumeAttachment struct {
	AttachmentID string `json:"attachment_id"`
	VolumeID     string `json:"volume_id"`
	ServerID     string `json:"server_id"`
	Device       string `json:"device"`
}

type volumeRequest struct {
	Name           string            `json:"name"`
	Description    Nullable          `json:"description"`
	Size           int               `json:"size"`
	Metadata       map[string]string `json:"metadata"`
	Zone           string            `json:"availability_zone"`
	Type           string            `json:"volume_type"`
	SnapshotID     string            `json:"snapshot_id"`
	SourceVolumeID string            `json:"source_volid"`
	BackupID       string            `json:"backup_id"`
	ImageID        string            `json:"imageRef"`
}

func volumes() cinderKind[Volume] {
	return cinderKind[Volume]{"volume", "Volume", func(s *State) *Table[Volume] { return &s.Volumes }}
}

func volumeRoutes() []route {
	return append(volumes().routes(),
		on("POST volumes", http.StatusAccepted, (*call).createVolume),
		on("DELETE volumes/*/metadata/*", http.StatusOK, volumes().with((*call).deleteMetadata)),
		on("DELETE volumes/*", http.StatusAccepted, volumes().with((*call).deleteVolume)),
		on("POST volumes/*/action", http.StatusAccepted, volumes().with((*call).actOnVolume)))
}

// VolumeSpec describes a volume for AddVolume. The zero value is 1 GiB of the default type and zone.
type VolumeSpec struct {
	Name, Zone, Type string
	Size             int
	Metadata         map[string]string
}

// AddVolume adds an available volume to the demo project at once.
func (c *Cloud) AddVolume(spec VolumeSpec) Volume {
	defer c.lock()()
	wanted := volumeRequest{
		Name: spec.Name, Zone: spec.Zone, Type: spec.Type, Size: max(spec.Size, 1), Metadata: spec.Metadata,
	}
	return *deepCopy(must(c.addReadyVolume(ProjectID, wanted)))
}

// EditVolume changes a volume as Cinder would, with a new updated_at.
func (c *Cloud) EditVolume(id string, edit func(*Volume)) {
	defer c.lock()()
	volume := c.state.Volumes.mustGet(id)
	edit(volume)
	c.setStored(&volume.Stored, volume.Status)
}

func (c *Cloud) addReadyVolume(project string, wanted volumeRequest) (*Volume, error) {
	volume, err := c.addVolume(project, wanted)
	if err != nil {
		return nil, err
	}
	c.setStored(&volume.Stored, available)
	if hook := c.options.Disks.Create; hook != nil {
		err = hook(volume.ID, "", volume.Size)
	}
	return volume, err
}

func (c *Cloud) addVolume(project string, wanted volumeRequest) (*Volume, error) {
	kind, err := c.volumeType(cmp.Or(wanted.Type, defaultVolumeType))
	if err != nil {
		return nil, err
	}
	volume := &Volume{
		Stored: c.newStored(project), Zone: cmp.Or(wanted.Zone, c.volumeZones()[0]), Type: kind.Name,
		Multiattach: kind.ExtraSpecs["multiattach"] != "", Bootable: strconv.FormatBool(wanted.ImageID != ""),
		SnapshotID: Nullable(wanted.SnapshotID), SourceVolumeID: Nullable(wanted.SourceVolumeID),
		Attachments: []VolumeAttachment{}, Encrypted: kind.encrypted,
	}
	if !slices.Contains(c.volumeZones(), volume.Zone) {
		return nil, invalid("Availability zone '%s' is invalid.", volume.Zone)
	}
	volume.Name, volume.Description, volume.Size = wanted.Name, wanted.Description, wanted.Size
	maps.Copy(volume.Metadata, wanted.Metadata)
	return c.state.Volumes.add(c.now, volume.ID, project, volume), nil
}

func (r *call) createVolume() (any, error) {
	var wanted volumeRequest
	allowed := "name description size metadata availability_zone volume_type snapshot_id source_volid " +
		"imageRef multiattach" + r.allowedSince(47, "backup_id")
	if _, err := r.decode("volume", &wanted, allowed); err != nil {
		return nil, err
	}
	if err := r.followSource(&wanted); err != nil {
		return nil, err
	}
	err := cmp.Or(checkRange("size", wanted.Size, 1, 1<<31-1), checkMetadata(wanted.Metadata),
		r.checkGigabytes(wanted.Size),
		r.checkCinderQuota(Volumes, "VolumeLimitExceeded", r.state.Volumes.oneMore(r.who.projectID)))
	if err != nil {
		return nil, err
	}
	volume, err := r.addVolume(r.who.projectID, wanted)
	if err != nil {
		return nil, err
	}
	hints, _ := r.newChild("OS-SCH-HNT:scheduler_hints")
	volume.SchedulerHints = string(hints)
	// The scheduler picks a host at once, which is the volume's first update.
	r.after(0, func() { r.setStored(&volume.Stored, volume.Status) })
	r.finishCreate(&volume.Stored, cmp.Or(wanted.SnapshotID, wanted.SourceVolumeID, wanted.BackupID),
		r.options.Delays.Volume,
		"schedule allocate volume:Could not find any available weighted backend.")
	if wanted.BackupID != "" {
		r.after(r.options.Delays.Volume, func() { volume.Metadata["src_backup_id"] = wanted.BackupID })
	}
	return object{"volume": volume}, nil
}

// followSource checks what the volume is copied from, and takes size, type and zone from there.
func (r *call) followSource(wanted *volumeRequest) error {
	var source *Stored
	var origin *Volume
	switch {
	case wanted.SnapshotID != "":
		snapshot, err := snapshots().find(r, wanted.SnapshotID)
		if err != nil {
			return err
		}
		source, origin = &snapshot.Stored, r.state.Volumes.Get(snapshot.VolumeID)
	case wanted.SourceVolumeID != "":
		var err error
		if origin, err = volumes().find(r, wanted.SourceVolumeID); err != nil {
			return err
		}
		source = &origin.Stored
	case wanted.BackupID != "":
		backup, err := backups().find(r, wanted.BackupID)
		if err != nil {
			return err
		}
		source = &backup.Stored
	default:
		return nil
	}
	if source.Status != available && source.Status != inUse {
		return invalid("Invalid input received: Originating resource status must be 'available', not '%s'",
			source.Status)
	}
	if wanted.Size = cmp.Or(wanted.Size, source.Size); wanted.Size < source.Size {
		return invalid("Invalid input received: Volume size '%d'GB cannot be smaller than the source size %dGB.",
			wanted.Size, source.Size)
	}
	if origin == nil {
		return nil
	}
	if wanted.Type != "" {
		kind, err := r.volumeType(wanted.Type)
		if err != nil {
			return err
		}
		if kind.Name != origin.Type && !r.options.Cinder.SharedBackend {
			return invalid("Invalid input received: Invalid volume_type provided: %s (requested type is not "+
				"compatible; either match source volume, or omit type argument).", kind.ID)
		}
	}
	if wanted.Type, wanted.Zone = cmp.Or(wanted.Type, origin.Type),
		cmp.Or(wanted.Zone, origin.Zone); wanted.Zone != origin.Zone {
		return invalid("Invalid input received: Volume must be in the same availability zone as the source")
	}
	return nil
}

func (r *call) deleteVolume(volume *Volume) error {
	hasSnapshots := r.state.Snapshots.Find(func(s *Snapshot) bool { return s.VolumeID == volume.ID }) != nil
	if !slices.Contains([]string{available, failed, "error_restoring", "error_extending"}, volume.Status) ||
		hasSnapshots || len(volume.Attachments) > 0 {
		return invalid("Invalid volume: Volume status must be available or error or error_restoring or " +
			"error_extending or error_managing " +
			"and must not be migrating, attached, belong to a group, have snapshots, awaiting a transfer, " +
			"or be disassociated from snapshots after volume transfer.")
	}
	volumes().finishDelete(r, &volume.Stored, r.options.Delays.Volume)
	return nil
}

func (r *call) deleteMetadata(volume *Volume) error {
	if _, has := volume.Metadata[r.args[1]]; !has {
		return notFound("Volume %s has no metadata with key %s.", volume.ID, r.args[1])
	}
	delete(volume.Metadata, r.args[1])
	return nil
}

func (r *call) actOnVolume(volume *Volume) error {
	var action struct {
		Extend *struct {
			Size int `json:"new_size"`
		} `json:"os-extend"`
		Retype *struct {
			Type string `json:"new_type"`
		} `json:"os-retype"`
		Reset *struct{} `json:"os-reset_status"`
	}
	_ = json.Unmarshal([]byte(r.Body), &action)
	switch {
	case action.Extend != nil:
		return r.extendVolume(volume, action.Extend.Size)
	case action.Retype != nil:
		return r.retypeVolume(volume, action.Retype.Type)
	case action.Reset != nil:
		return fail(http.StatusForbidden,
			"Policy doesn't allow volume_extension:volume_admin_actions:reset_status to be performed.")
	default:
		return invalid("There is no such action")
	}
}

func (r *call) extendVolume(volume *Volume, size int) error {
	if volume.Status != available && (volume.Status != inUse || !r.since(42)) {
		return invalid("Invalid volume: Volume %s status must be 'available' to extend, currently %s.",
			volume.ID, volume.Status)
	}
	if size <= volume.Size {
		return invalid("Invalid input received: New size for extend must be greater than current size. (current: "+
			"%d, extended: %d).", volume.Size, size)
	}
	if err := r.checkGigabytes(size - volume.Size); err != nil {
		return err
	}
	r.setStored(&volume.Stored, "extending")
	r.after(r.options.Delays.Volume, func() {
		if hook := r.options.Disks.Extend; r.endInError || hook != nil && hook(volume.ID, size) != nil {
			r.setStored(&volume.Stored, "error_extending")
			r.addMessage(&volume.Stored, "extend volume:Volume Driver failed to extend volume.")
			return
		}
		volume.Size = size
		r.refreshVolume(volume)
	})
	return nil
}

// retypeVolume, like Cinder, shows a failure only by keeping the old type and leaving a message.
func (r *call) retypeVolume(volume *Volume, name string) error {
	kind, err := r.volumeType(name)
	if err != nil {
		return err
	}
	multiattach := kind.ExtraSpecs["multiattach"] != ""
	if volume.Status != available && volume.Status != inUse {
		return invalid("Invalid volume: Retype needs volume to be in available or in-use state.")
	}
	if multiattach != volume.Multiattach && volume.Status != available {
		return invalid("Invalid input received: Invalid volume_type passed, retypes affecting multiattach are only "+
			"allowed on available volumes, the specified volume however currently has a status of: %s.", volume.Status)
	}
	r.setStored(&volume.Stored, "retyping")
	r.after(r.options.Delays.Volume, func() {
		if r.endInError {
			r.addMessage(&volume.Stored, "retype volume:Could not find any available weighted backend.")
		} else {
			volume.Type, volume.Multiattach, volume.Encrypted = kind.Name, multiattach, kind.encrypted
		}
		r.refreshVolume(volume)
	})
	return nil
}
