package fakecloud

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"
)

// The states that volumes, snapshots and backups share.
const (
	creating  = "creating"
	available = "available"
	inUse     = "in-use"
	deleting  = "deleting"
	failed    = "error"
)

// Stored is what volumes, snapshots and backups have in common.
type Stored struct {
	ID          string            `json:"id"`
	Name        string            `json:"name"`
	Description Nullable          `json:"description"`
	Status      string            `json:"status"`
	Size        int               `json:"size"`
	Metadata    map[string]string `json:"metadata"`
	CreatedAt   string            `json:"created_at"`
	UpdatedAt   Nullable          `json:"updated_at"`
	ProjectID   string            `json:"-"`
}

func (s *Stored) stored() *Stored { return s }

func storedOf[T any](resource *T) *Stored {
	return any(resource).(interface{ stored() *Stored }).stored()
}

func (c *Cloud) newStored(project string) Stored {
	return Stored{
		ID: c.newID(), Status: creating, CreatedAt: c.cinderTime(), ProjectID: project, Metadata: map[string]string{},
	}
}

// cinderTime shows microseconds, but MySQL has kept only whole seconds.
func (c *Cloud) cinderTime() string { return c.now.UTC().Truncate(time.Second).Format(microseconds) }

func (c *Cloud) setStored(resource *Stored, status string) {
	resource.Status, resource.UpdatedAt = status, Nullable(c.cinderTime())
}

// VolumeType is a class of volumes.
type VolumeType struct {
	ID         string            `json:"id"`
	Name       string            `json:"name"`
	ExtraSpecs map[string]string `json:"extra_specs"`

	encrypted bool
}

// Message is Cinder's account of an asynchronous failure.
type Message struct {
	ID           string `json:"id"`
	ResourceID   string `json:"resource_uuid"`
	ResourceType string `json:"resource_type"`
	Level        string `json:"message_level"`
	Text         string `json:"user_message"`
	CreatedAt    string `json:"created_at"`
}

const defaultVolumeType = "__DEFAULT__"

// AddVolumeType adds a volume type.
func (c *Cloud) AddVolumeType(name string, multiattach bool) {
	defer c.lock()()
	c.addVolumeType(name, multiattach)
}

// AddEncryptedVolumeType adds a type whose volumes Cinder encrypts.
func (c *Cloud) AddEncryptedVolumeType(name string) {
	defer c.lock()()
	c.addVolumeType(name, false)
	must(c.volumeType(name)).encrypted = true
}

func (r *call) viewType(t *VolumeType) any {
	if r.options.Cinder.HiddenExtraSpecs {
		return object{"id": t.ID, "name": t.Name}
	}
	return t
}

func (r *call) quotaSet() (any, error) {
	project := r.who.projectID
	set := object{"id": project}
	add := func(quota Quota, used int) {
		set[string(quota)] = object{"limit": r.options.limit(quota), "in_use": used, "reserved": 0}
	}
	add(Volumes, r.state.Volumes.oneMore(project)()-1)
	add(Snapshots, r.state.Snapshots.oneMore(project)()-1)
	add(Backups, r.state.Backups.oneMore(project)()-1)
	add(Gigabytes, r.gigabytesUsed(project))
	add(VolumeSize, 0)
	for _, kind := range r.state.VolumeTypes.All() {
		ofType := r.state.Volumes.Where(func(v *Volume) bool { return v.ProjectID == project && v.Type == kind.Name })
		size := 0
		for _, volume := range ofType {
			size += volume.Size
		}
		add(Volumes.OfType(kind.Name), len(ofType))
		add(Gigabytes.OfType(kind.Name), size)
	}
	return object{"quota_set": set}, nil
}

func (c *Cloud) addVolumeType(name string, multiattach bool) {
	added := &VolumeType{ID: c.newID(), Name: name, ExtraSpecs: map[string]string{}}
	if multiattach {
		added.ExtraSpecs["multiattach"] = "<is> True"
	}
	c.state.VolumeTypes.add(c.now, added.ID, everyone, added)
}

func (c *Cloud) volumeType(nameOrID string) (*VolumeType, error) {
	if found := c.state.VolumeTypes.Find(
		func(t *VolumeType) bool { return t.Name == nameOrID || t.ID == nameOrID }); found != nil {
		return found, nil
	}
	return nil, notFound("Volume type with name %s could not be found.", nameOrID)
}

func (c *Cloud) volumeZones() []string {
	if len(c.options.VolumeZones) > 0 {
		return c.options.VolumeZones
	}
	return computeZones()
}

func (c *Cloud) addMessage(resource *Stored, text string) {
	id := c.newID()
	c.state.Messages.add(c.now, id, resource.ProjectID,
		&Message{id, resource.ID, "VOLUME", statusError, text, c.cinderTime()})
}

// cinderKind serves what is alike for volumes, snapshots and backups.
type cinderKind[T any] struct {
	singular, title string
	table           func(*State) *Table[T]
}

func (k cinderKind[T]) find(r *call, id string) (*T, error) {
	if found := k.table(&r.state).visible(r.who, id); found != nil {
		return found, nil
	}
	return nil, notFound("%s %s could not be found.", k.title, id)
}

func (k cinderKind[T]) with(act func(*call, *T) error) handler {
	return func(r *call) (any, error) {
		found, err := k.find(r, r.args[0])
		if err != nil {
			return nil, err
		}
		return nil, act(r, found)
	}
}

func (k cinderKind[T]) routes() []route {
	plural := k.singular + "s"
	return []route{
		on("GET "+plural, http.StatusOK, func(r *call) (any, error) {
			return k.list(r, func(item *T) any {
				if k.singular == "snapshot" {
					return item
				}
				return object{"id": storedOf(item).ID, "name": storedOf(item).Name, "links": []object{}}
			})
		}),
		on("GET "+plural+"/detail", http.StatusOK, func(r *call) (any, error) { return k.list(r, nil) }),
		on("GET "+plural+"/*", http.StatusOK, func(r *call) (any, error) {
			found, err := k.find(r, r.args[0])
			return object{k.singular: found}, err
		}),
		on("POST "+plural+"/*/metadata", http.StatusOK, func(r *call) (any, error) {
			found, err := k.find(r, r.args[0])
			if err != nil {
				return nil, err
			}
			if status := storedOf(found).Status; status == "maintenance" || status == "uploading" {
				return nil, invalid("Invalid volume: Updating volume metadata is not allowed for volumes in %s status.",
					status)
			}
			body := struct {
				Metadata map[string]string `json:"metadata"`
			}{storedOf(found).Metadata}
			if err := json.Unmarshal([]byte(r.Body), &body); err != nil {
				return nil, invalid("Malformed request body")
			}
			return body, nil
		}),
	}
}

func (k cinderKind[T]) list(r *call, view func(*T) any) (any, error) {
	rows := k.table(&r.state).rows
	if strings.HasPrefix(r.Query.Get("sort")+r.Query.Get("sort_key"), "updated_at") {
		rows = slices.Clone(rows)
		slices.SortStableFunc(rows, func(a, b *row[T]) int {
			return cmp.Compare(storedOf(a.value).UpdatedAt, storedOf(b.value).UpdatedAt)
		})
	}
	var metadata map[string]string
	if text := r.Query.Get("metadata"); text != "" &&
		json.Unmarshal([]byte(strings.ReplaceAll(text, "'", `"`)), &metadata) != nil {
		return nil, invalid("Invalid filter metadata")
	}
	filters := map[string]func(*T, []string) bool{"metadata": func(item *T, _ []string) bool {
		for key, value := range metadata {
			if storedOf(item).Metadata[key] != value {
				return false
			}
		}
		return true
	}}
	return listing[T]{key: k.singular + "s", rows: rows, newestFirst: true, view: view, filters: filters}.serve(r)
}

// finishCreate runs the backend's part of a create.
func (r *call) finishCreate(resource *Stored, sourceID string, delay time.Duration, reason string) {
	r.after(delay, func() {
		if resource.Status != creating {
			return
		}
		if hook := r.options.Disks.Create; r.endInError ||
			hook != nil && hook(resource.ID, sourceID, resource.Size) != nil {
			r.setStored(resource, failed)
			r.addMessage(resource, reason)
			return
		}
		r.setStored(resource, available)
	})
}

// finishDelete runs the backend's part of a delete.
func (k cinderKind[T]) finishDelete(r *call, resource *Stored, delay time.Duration) {
	r.setStored(resource, deleting)
	r.after(delay, func() {
		if hook := r.options.Disks.Delete; r.endInError || hook != nil && hook(resource.ID) != nil {
			r.setStored(resource, "error_deleting")
			return
		}
		k.table(&r.state).remove(r.now, resource.ID)
	})
}

func checkMetadata(metadata map[string]string) error {
	for key, value := range metadata {
		if key == "" || len([]rune(key)) > 255 || len([]rune(value)) > 255 {
			return invalid("Invalid input for field/attribute metadata. '%s' is too long", key)
		}
	}
	return nil
}

func (c *Cloud) gigabytesUsed(project string) int {
	used := 0
	for _, volume := range c.state.Volumes.Where(func(v *Volume) bool { return v.ProjectID == project }) {
		used += volume.Size
	}
	for _, snapshot := range c.state.Snapshots.Where(func(s *Snapshot) bool { return s.ProjectID == project }) {
		used += snapshot.Size
	}
	return used
}

func (r *call) checkGigabytes(added int) error {
	if r.options.exceeds(Gigabytes, func() int { return r.gigabytesUsed(r.who.projectID) + added }) {
		return fail(http.StatusRequestEntityTooLarge,
			"VolumeSizeExceedsAvailableQuota: Requested volume or snapshot exceeds allowed gigabytes quota. "+
				"Requested %dG, quota is %dG and %dG has been consumed.", added, r.options.limit(Gigabytes),
			r.gigabytesUsed(r.who.projectID))
	}
	return nil
}

func (r *call) checkCinderQuota(quota Quota, exception string, wanted func() int) error {
	if r.options.exceeds(quota, wanted) {
		return fail(http.StatusRequestEntityTooLarge, "%s: Maximum number of %s allowed (%d) exceeded for "+
			"quota '%[2]s'.", exception, quota, r.options.limit(quota))
	}
	return nil
}

// needs hides a route from requests with an older microversion.
func needs(minor int, handle handler) handler {
	return func(r *call) (any, error) {
		if !r.since(minor) {
			return nil, notFound("API version %s is not supported on this method.", r.version)
		}
		return handle(r)
	}
}

func cinderRoutes() []route {
	return slices.Concat(volumeRoutes(), snapshotRoutes(), attachmentRoutes(), []route{
		on("GET types", http.StatusOK, func(r *call) (any, error) {
			return listing[VolumeType]{key: "volume_types", rows: r.state.VolumeTypes.rows, view: r.viewType}.serve(r)
		}),
		on("GET types/*", http.StatusOK, func(r *call) (any, error) {
			id := r.args[0]
			if id == "default" {
				id = defaultVolumeType
			}
			found, err := r.volumeType(id)
			if err != nil {
				return nil, err
			}
			return object{"volume_type": r.viewType(found)}, nil
		}),
		on("GET os-quota-sets/*", http.StatusOK, (*call).quotaSet),
		on("GET messages", http.StatusOK, needs(3, func(r *call) (any, error) {
			return listing[Message]{key: "messages", rows: r.state.Messages.rows, newestFirst: true}.serve(r)
		})),
		on("GET os-availability-zone",
			http.StatusOK, func(r *call) (any, error) { return zoneList(r.volumeZones()), nil }),
		on("GET limits", http.StatusOK, func(r *call) (any, error) {
			return object{"limits": object{"rate": []object{}, "absolute": object{
				"maxTotalSnapshots":       r.options.limit(Snapshots),
				"totalSnapshotsUsed":      r.state.Snapshots.oneMore(r.who.projectID)() - 1,
				"maxTotalBackups":         r.options.limit(Backups),
				"totalBackupsUsed":        r.state.Backups.oneMore(r.who.projectID)() - 1,
				"maxTotalVolumes":         r.options.limit(Volumes),
				"totalVolumesUsed":        r.state.Volumes.oneMore(r.who.projectID)() - 1,
				"maxTotalVolumeGigabytes": r.options.limit(Gigabytes),
				"totalGigabytesUsed":      r.gigabytesUsed(r.who.projectID),
			}}}, nil
		}),
	})
}
