package fakecloud

import (
	"encoding/json"
	"reflect"
	"slices"
	"time"
)

// State is everything in the cloud.
type State struct {
	Servers      Table[Server]
	ServerGroups Table[ServerGroup]
	Flavors      Table[Flavor]
	KeyPairs     Table[KeyPair]

	Networks       Table[Net]
	Subnets        Table[Subnet]
	Ports          Table[Port]
	Trunks         Table[Trunk]
	Routers        Table[Router]
	FloatingIPs    Table[FloatingIP]
	SecurityGroups Table[SecurityGroup]
	Rules          Table[Rule]

	LoadBalancers Table[LoadBalancer]
	Listeners     Table[Listener]
	// Pools hold their members.
	Pools    Table[Pool]
	Monitors Table[Monitor]

	Volumes     Table[Volume]
	Attachments Table[Attachment]
	Snapshots   Table[Snapshot]
	Backups     Table[Backup]
	VolumeTypes Table[VolumeType]
	Messages    Table[Message]

	Certificates Table[Certificate]
	Images       Table[Image]
}

func (s *State) clone() *State {
	var copied State
	from, to := reflect.ValueOf(s).Elem(), reflect.ValueOf(&copied).Elem()
	for i := range from.NumField() {
		to.Field(i).Set(from.Field(i).Addr().Interface().(interface{ clone() reflect.Value }).clone())
	}
	return &copied
}

// Table holds the resources of one kind, oldest first.
type Table[T any] struct {
	// rows includes deleted resources: they still serve as page markers and in stale lists.
	rows []*row[T]
	byID map[string]*row[T]
}

// everyone is the owner of resources that all projects see.
const everyone = ""

type row[T any] struct {
	id, project      string
	created, deleted time.Time
	value            *T
}

func (r *row[T]) live() bool { return r.deleted.IsZero() }

// Get returns the resource with that ID, or nil.
func (t *Table[T]) Get(id string) *T {
	if r := t.byID[id]; r != nil && r.live() {
		return r.value
	}
	return nil
}

// All returns every resource.
func (t *Table[T]) All() []*T { return t.Where(func(*T) bool { return true }) }

// Where returns the resources that match.
func (t *Table[T]) Where(match func(*T) bool) []*T {
	var found []*T
	for _, r := range t.rows {
		if r.live() && match(r.value) {
			found = append(found, r.value)
		}
	}
	return found
}

// Find returns the oldest resource that matches, or nil.
func (t *Table[T]) Find(match func(*T) bool) *T {
	for _, r := range t.rows {
		if r.live() && match(r.value) {
			return r.value
		}
	}
	return nil
}

// Len counts the resources.
func (t *Table[T]) Len() int { return len(t.All()) }

func (t *Table[T]) add(now time.Time, id, project string, value *T) *T {
	if t.byID == nil {
		t.byID = map[string]*row[T]{}
	}
	t.remove(now, id)
	r := &row[T]{id: id, project: project, created: now, value: value}
	t.rows, t.byID[id] = append(t.rows, r), r
	return value
}

func (t *Table[T]) remove(now time.Time, id string) {
	if r := t.byID[id]; r != nil && r.live() {
		r.deleted = now
	}
}

// visible returns the resource if the account may see it.
func (t *Table[T]) visible(who *account, id string) *T {
	if r := t.byID[id]; r != nil && r.live() && who.sees(r.project) {
		return r.value
	}
	return nil
}

// oneMore is how many resources the project would hold after a create.
func (t *Table[T]) oneMore(project string) func() int {
	return func() int {
		count := 1
		for _, r := range t.rows {
			if r.live() && r.project == project {
				count++
			}
		}
		return count
	}
}

func (t *Table[T]) mustGet(id string) *T {
	value := t.Get(id)
	if value == nil {
		panic("fakecloud: no " + reflect.TypeFor[T]().Name() + " with ID " + id)
	}
	return value
}

func (t *Table[T]) dropDeleted() {
	rows := t.rows
	*t = Table[T]{byID: map[string]*row[T]{}}
	for _, r := range rows {
		if r.live() {
			t.rows, t.byID[r.id] = append(t.rows, r), r
		}
	}
}

func (t *Table[T]) clone() reflect.Value {
	var copied Table[T]
	for _, r := range t.rows {
		if r.live() {
			copied.add(r.created, r.id, r.project, deepCopy(r.value))
		}
	}
	return reflect.ValueOf(copied)
}

func deepCopy[T any](value *T) *T {
	copied := *value
	unshare(reflect.ValueOf(&copied).Elem())
	return &copied
}

// unshare replaces every exported pointer, slice and map below the value with a copy.
func unshare(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				unshare(v.Field(i))
			}
		}
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if !v.IsNil() {
			v.Set(copyReferent(v))
		}
	default:
	}
}

func copyReferent(v reflect.Value) reflect.Value {
	copyOf := func(value reflect.Value) reflect.Value {
		copied := reflect.New(value.Type()).Elem()
		copied.Set(value)
		unshare(copied)
		return copied
	}
	switch v.Kind() {
	case reflect.Pointer:
		return copyOf(v.Elem()).Addr()
	case reflect.Slice:
		copied := reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v)
		for i := range v.Len() {
			unshare(copied.Index(i))
		}
		return copied
	default:
		copied := reflect.MakeMap(v.Type())
		for key, value := range v.Seq2() {
			copied.SetMapIndex(key, copyOf(value))
		}
		return copied
	}
}

// Nullable is text that the API shows as null when it is empty.
type Nullable string

// MarshalJSON writes null for the empty string.
func (n Nullable) MarshalJSON() ([]byte, error) {
	if n == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(n))
}

// NullableInt is a number that the API shows as null when it is zero.
type NullableInt int

// MarshalJSON writes null for zero.
func (n NullableInt) MarshalJSON() ([]byte, error) {
	if n == 0 {
		return []byte("null"), nil
	}
	return json.Marshal(int(n))
}

// Ref points at another resource.
type Ref struct {
	ID string `json:"id"`
}

// without returns a new, never nil, slice that lacks the item.
func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(append([]T{}, items...), func(other T) bool { return other == item })
}

// orEmpty makes a nil slice appear as [] in JSON.
func orEmpty[S ~[]T, T any](items S) S {
	if items == nil {
		return S{}
	}
	return items
}
