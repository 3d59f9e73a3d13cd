package fakecloud

import (
	"cmp"
	"net/http"
	"slices"
)

// Attachment is Cinder's record of a volume on a server. Nova's is Server.Volumes.
type Attachment struct {
	ID       string `json:"id"`
	VolumeID string `json:"volume_id"`
	ServerID string `json:"instance"`
	Status   string `json:"status"`
	Device   string `json:"-"`
}

const (
	reserved, attaching = "reserved", "attaching"
	attached, detaching = "attached", "detaching"
)

func attachmentRoutes() []route {
	list := needs(27, func(r *call) (any, error) {
		return listing[Attachment]{
			key: "attachments", rows: r.state.Attachments.rows, newestFirst: true,
			filters: map[string]func(*Attachment, []string) bool{
				"instance_id": func(a *Attachment, values []string) bool { return slices.Contains(values, a.ServerID) },
			},
		}.serve(r)
	})
	return []route{
		on("GET attachments", http.StatusOK, list),
		on("GET attachments/detail", http.StatusOK, list),
		on("POST attachments", http.StatusOK, needs(27, (*call).reserveVolume)),
		on("GET attachments/*", http.StatusOK, needs(27, (*call).getOrDeleteAttachment)),
		on("DELETE attachments/*", http.StatusOK, needs(27, (*call).getOrDeleteAttachment)),
	}
}

func novaVolumeRoutes() []route {
	return []route{
		on("GET servers/*/os-volume_attachments", http.StatusOK, withServer(func(_ *call, server *Server) (any, error) {
			all := []object{}
			for _, mapping := range server.Volumes {
				all = append(all, viewMapping(server, mapping))
			}
			return object{"volumeAttachments": all}, nil
		})),
		on("POST servers/*/os-volume_attachments", http.StatusOK, withServer((*call).attachVolume)),
		on("GET servers/*/os-volume_attachments/*",
			http.StatusOK, withServer(func(r *call, server *Server) (any, error) {
				mapping, found := server.mapping(r.args[1])
				if !found {
					return nil, notFound("Instance %s is not attached to volume %s", server.ID, r.args[1])
				}
				return object{"volumeAttachment": viewMapping(server, mapping)}, nil
			})),
		on("DELETE servers/*/os-volume_attachments/*", http.StatusAccepted, withServer((*call).detachVolume)),
	}
}

// AttachVolume attaches a volume at once, by both Nova's and Cinder's account.
func (c *Cloud) AttachVolume(serverID, volumeID string) {
	defer c.lock()()
	volume := c.state.Volumes.mustGet(volumeID)
	must(0, c.connect(volume, c.mapVolume(c.state.Servers.mustGet(serverID), volume, false)))
}

// DetachVolume detaches a volume at once, behind the cluster's back.
func (c *Cloud) DetachVolume(serverID, volumeID string) {
	defer c.lock()()
	must(0, c.disconnect(c.state.Servers.mustGet(serverID), volumeID))
}

// AddStaleAttachment gives Cinder a record that Nova knows nothing of, and returns its ID. The
// status, which the volume takes too, is reserved, attaching, attached or detaching.
func (c *Cloud) AddStaleAttachment(serverID, volumeID, status string) string {
	defer c.lock()()
	return c.addAttachment(serverID, c.state.Volumes.mustGet(volumeID), status).ID
}

func (s *Server) mapping(volumeID string) (ServerVolume, bool) {
	if at := slices.IndexFunc(s.Volumes, func(v ServerVolume) bool { return v.ID == volumeID }); at >= 0 {
		return s.Volumes[at], true
	}
	return ServerVolume{}, false
}

func viewMapping(server *Server, mapping ServerVolume) object {
	return object{"id": mapping.ID, "volumeId": mapping.ID, "serverId": server.ID, "device": mapping.Device}
}

func (c *Cloud) addAttachment(serverID string, volume *Volume, status string) *Attachment {
	record := &Attachment{ID: c.newID(), VolumeID: volume.ID, ServerID: serverID, Status: status}
	c.state.Attachments.add(c.now, record.ID, volume.ProjectID, record)
	c.refreshVolume(volume)
	return record
}

// refreshVolume derives a volume's status and its list of attachments from Cinder's records.
func (c *Cloud) refreshVolume(volume *Volume) {
	var busy, resting string
	volume.Attachments = []VolumeAttachment{}
	for _, record := range c.state.Attachments.Where(func(a *Attachment) bool { return a.VolumeID == volume.ID }) {
		if record.Status == attached || record.Status == detaching {
			volume.Attachments, resting = append(volume.Attachments,
				VolumeAttachment{record.ID, volume.ID, record.ServerID, record.Device}), inUse
		}
		if record.Status != attached {
			busy = record.Status
		}
	}
	c.setStored(&volume.Stored, cmp.Or(busy, resting, available))
}

// mapVolume starts an attachment. Nova lists it from now on, long before the guest has the disk.
func (c *Cloud) mapVolume(server *Server, volume *Volume, boot bool) *Attachment {
	record := c.addAttachment(server.ID, volume, reserved)
	for index := 1; record.Device == ""; index++ {
		device := "/dev/vd" + string(rune('a'+index%26))
		if index >= 26 {
			device = "/dev/vd" + string(rune('a'+index/26-1)) + string(rune('a'+index%26))
		}
		if !slices.ContainsFunc(server.Volumes, func(v ServerVolume) bool { return v.Device == device }) {
			record.Device = device
		}
	}
	if boot {
		record.Device = "/dev/vda"
	}
	server.Volumes = append(server.Volumes, ServerVolume{ID: volume.ID, Device: record.Device, AttachmentID: record.ID})
	return record
}

func (c *Cloud) connect(volume *Volume, record *Attachment) error {
	if hook := c.options.Disks.Attach; hook != nil {
		if err := hook(record.ServerID, volume.ID, record.Device); err != nil {
			return err
		}
	}
	record.Status = attached
	c.refreshVolume(volume)
	return nil
}

func (c *Cloud) disconnect(server *Server, volumeID string) error {
	mapping, _ := server.mapping(volumeID)
	record := c.state.Attachments.Get(mapping.AttachmentID)
	if hook := c.options.Disks.Detach; hook != nil && record != nil && record.Status != reserved {
		if err := hook(server.ID, volumeID); err != nil {
			return err
		}
	}
	server.Volumes = without(server.Volumes, mapping)
	if record != nil {
		c.state.Attachments.remove(c.now, record.ID)
		c.refreshVolume(c.state.Volumes.mustGet(volumeID))
	}
	return nil
}

func (r *call) attachVolume(server *Server) (any, error) {
	var wanted struct {
		VolumeID string `json:"volumeId"`
	}
	if _, err := r.decode("volumeAttachment", &wanted,
		"volumeId device"+r.allowedSince(49, "tag")+r.allowedSince(79, "delete_on_termination")); err != nil {
		return nil, err
	}
	volume, err := volumes().find(r, wanted.VolumeID)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkChangeable("attach_volume", server), r.checkAttachable(server, volume)); err != nil {
		return nil, err
	}
	record := r.mapVolume(server, volume, false)
	r.after(r.options.Delays.Attach, func() {
		if r.state.Attachments.Get(record.ID) != nil && (r.endInError || r.connect(volume, record) != nil) {
			_ = r.disconnect(server, volume.ID)
		}
	})
	return object{"volumeAttachment": viewMapping(server, server.Volumes[len(server.Volumes)-1])}, nil
}

func (r *call) checkAttachable(server *Server, volume *Volume) error {
	_, mapped := server.mapping(volume.ID)
	switch {
	case mapped:
		return invalid("Invalid volume: volume %s already attached", volume.ID)
	case volume.Multiattach && !r.since(60):
		return invalid("Multiattach volumes are only supported starting with compute API version 2.60.")
	case r.options.exceeds(ServerDisks, func() int { return len(server.Volumes) + 2 }):
		return fail(http.StatusForbidden, "The maximum allowed number (%d) of disk devices to attach to an instance "+
			"has been exceeded.", r.options.limit(ServerDisks))
	case volume.Zone != server.Zone && !r.options.CrossZoneAttach:
		return invalid("Invalid volume: Instance %s and volume %s are not in the same availability_zone. "+
			"Instance is in %s. Volume is in %s", server.ID, volume.ID, server.Zone, volume.Zone)
	default:
		return checkReservable(volume)
	}
}

func checkReservable(volume *Volume) error {
	if volume.Status != available && (volume.Status != inUse || !volume.Multiattach) {
		return invalid("Invalid volume: Volume %s status must be available or downloading to reserve, "+
			"but the current status is %s.", volume.ID, volume.Status)
	}
	return nil
}

func (r *call) detachVolume(server *Server) (any, error) {
	volume, err := volumes().find(r, r.args[1])
	if err != nil {
		return nil, err
	}
	mapping, mapped := server.mapping(volume.ID)
	if !mapped {
		return nil, notFound("Instance %s is not attached to volume %s", server.ID, volume.ID)
	}
	if err := checkChangeable("detach_volume", server); err != nil {
		return nil, err
	}
	record := r.state.Attachments.Get(mapping.AttachmentID)
	if volume.Status != inUse || record == nil {
		return nil, invalid("Invalid volume: Invalid input received: Invalid volume: Unable to detach volume. " +
			"Volume status must be 'in-use' and attach_status must be 'attached' to detach.")
	}
	record.Status = detaching
	r.refreshVolume(volume)
	r.after(r.options.Delays.Attach, func() {
		if r.state.Attachments.Get(record.ID) != nil && (r.endInError || r.disconnect(server, volume.ID) != nil) {
			record.Status = attached
			r.refreshVolume(volume)
		}
	})
	return nil, nil
}

func (r *call) reserveVolume() (any, error) {
	var wanted struct {
		VolumeID string `json:"volume_uuid"`
		ServerID string `json:"instance_uuid"`
	}
	if _, err := r.decode("attachment", &wanted, "volume_uuid instance_uuid connector mode"); err != nil {
		return nil, err
	}
	volume, err := volumes().find(r, wanted.VolumeID)
	if err != nil {
		return nil, err
	}
	if err := checkReservable(volume); err != nil {
		return nil, err
	}
	return object{"attachment": r.addAttachment(wanted.ServerID, volume, reserved)}, nil
}

func (r *call) getOrDeleteAttachment() (any, error) {
	record := r.state.Attachments.visible(r.who, r.args[0])
	if record == nil {
		return nil, notFound("Volume attachment could not be found with filter: attachment_id = %s.", r.args[0])
	}
	if r.Method == http.MethodGet {
		return object{"attachment": record}, nil
	}
	if server := r.state.Servers.Get(record.ServerID); server != nil && record.Status != reserved {
		if mapping, _ := server.mapping(record.VolumeID); mapping.AttachmentID == record.ID {
			return nil, conflict("ConflictNovaUsingAttachment: Detach volume from instance %s using the Compute API",
				server.ID)
		}
	}
	r.state.Attachments.remove(r.now, record.ID)
	if volume := r.state.Volumes.Get(record.VolumeID); volume != nil {
		r.refreshVolume(volume)
	}
	return object{"attachments": []object{}}, nil
}

// bootFrom gives a server that is being built its block devices.
func (c *Cloud) bootFrom(server *Server, devices []blockDeviceRequest) error {
	for i, device := range devices {
		volume, err := c.state.Volumes.Get(device.ID), error(nil)
		if device.SourceType != "volume" {
			volume, err = c.addReadyVolume(server.ProjectID,
				volumeRequest{Size: device.Size, Type: device.Type, Zone: server.Zone, ImageID: device.ID})
		}
		if err != nil || volume == nil {
			return cmp.Or(err, notFound("Volume %s could not be found.", device.ID))
		}
		if err := c.connect(volume, c.mapVolume(server, volume, i == 0 && server.ImageID == "")); err != nil {
			return err
		}
		server.Volumes[len(server.Volumes)-1].DeleteOnTermination = device.DeleteOnTermination
	}
	return nil
}

func (c *Cloud) releaseVolumes(server *Server) {
	for _, mapping := range server.Volumes {
		if c.disconnect(server, mapping.ID) == nil && mapping.DeleteOnTermination {
			c.state.Volumes.remove(c.now, mapping.ID)
		}
	}
}
