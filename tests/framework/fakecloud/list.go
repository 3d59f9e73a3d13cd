package fakecloud

import (
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// listing describes one collection. Any query parameter that names a field is a filter.
type listing[T any] struct {
	key  string
	rows []*row[T]
	// filters are the parameters that need more than equality with a field.
	filters map[string]func(item *T, values []string) bool
	// newestFirst is the order of Nova, Cinder and Glance.
	newestFirst bool
	// withDeleted also lists what was deleted.
	withDeleted bool
	// view gives the form of an item that the client sees. Nil means the item itself.
	view func(*T) any
}

func (l listing[T]) serve(r *call) (any, error) {
	matches, err := l.filter(r)
	if err != nil {
		return nil, err
	}
	rows, err := l.afterMarker(r)
	if err != nil {
		return nil, err
	}
	limit, err := r.pageLimit()
	if err != nil {
		return nil, err
	}
	skip, _ := strconv.Atoi(r.Query.Get("offset"))
	items, last := []any{}, ""
	for _, row := range rows {
		if !l.shows(r, row) || !matches(row.value) {
			continue
		}
		if skip--; skip >= 0 {
			continue
		}
		items, last = append(items, l.present(r, row.value)), row.id
		if len(items) == limit {
			break
		}
	}
	page := object{l.key: items}
	if r.Service == LoadBalancing {
		page[l.key+"_links"] = []object{}
	}
	// As in the real services, a full page has a next link even when nothing follows.
	if limit > 0 && len(items) == limit {
		r.linkNextPage(page, l.key, last, limit)
	}
	return page, nil
}

func (l listing[T]) shows(r *call, row *row[T]) bool {
	if !r.who.sees(row.project) {
		return false
	}
	if r.options.ListLag == 0 || r.outside {
		return row.live() || l.withDeleted
	}
	then := r.now.Add(-r.options.ListLag)
	return !row.created.After(then) && (row.live() || row.deleted.After(then) || l.withDeleted)
}

func (l listing[T]) present(r *call, item *T) any {
	var shown any = item
	if l.view != nil {
		shown = l.view(item)
	}
	wanted := r.Query["fields"]
	if len(wanted) == 0 || r.Service != Network && r.Service != LoadBalancing {
		return shown
	}
	fields := fieldsOf(shown)
	maps.DeleteFunc(fields, func(name string, _ any) bool { return !slices.Contains(wanted, name) })
	return fields
}

func (l listing[T]) afterMarker(r *call) ([]*row[T], error) {
	rows := l.rows
	if direction, _, _ := strings.Cut(r.Query.Get("sort_dir")+r.Query.Get("sort"), ","); l.newestFirst &&
		!strings.HasSuffix(direction, "asc") {
		rows = slices.Clone(rows)
		slices.Reverse(rows)
	}
	marker := r.Query.Get("marker")
	if marker == "" {
		return rows, nil
	}
	at := slices.IndexFunc(rows, func(row *row[T]) bool { return row.id == marker })
	switch {
	case at >= 0 && (r.Service != Network && r.Service != BlockStorage || l.shows(r, rows[at])):
		return rows[at+1:], nil
	case r.Service == Network:
		return nil, neutronError(http.StatusNotFound, "NotFound", "Marker %s could not be found.", marker)
	case r.Service == BlockStorage:
		return nil, notFound("Marker %s could not be found.", marker)
	default:
		return nil, invalid("marker [%s] not found", marker)
	}
}

// pageLimit is zero for a list in one piece, which only Neutron gives.
func (r *call) pageLimit() (int, error) {
	limits := []int{r.options.PageSize, 1000}
	if r.outside {
		limits = nil
	} else if r.Service == Network {
		limits = limits[:1]
	}
	if text := r.Query.Get("limit"); text != "" {
		asked, err := strconv.Atoi(text)
		if err != nil || asked < 0 {
			return 0, invalid("Limit must be an integer 0 or greater and not '%s'", text)
		}
		limits = append(limits, asked)
	}
	if limits = without(limits, 0); len(limits) == 0 {
		return 0, nil
	}
	return slices.Min(limits), nil
}

func (r *call) linkNextPage(page object, key, last string, limit int) {
	query := maps.Clone(r.Query)
	query.Del("offset")
	query.Set("marker", last)
	query.Set("limit", strconv.Itoa(limit))
	if r.Service == Images {
		page["next"] = "/v2/images?" + query.Encode()
		return
	}
	page[key+"_links"] = []object{{"rel": "next", "href": r.origin + r.rawPath + "?" + query.Encode()}}
}

func (l listing[T]) filter(r *call) (func(*T) bool, error) {
	var tests []func(*T) bool
	for name, values := range r.Query {
		if r.options.IgnoreFilters && !r.outside {
			break
		}
		custom, index := l.filters[name], fieldIndex(reflect.TypeFor[T](), name)
		switch {
		case slices.Contains([]string{
			"limit", "marker", "offset", "fields", "sort", "sort_key", "sort_dir", "page_reverse",
		}, name):
		case custom != nil:
			tests = append(tests, func(item *T) bool { return custom(item, values) })
		case slices.Contains([]string{"tags", "tags-any", "not-tags", "not-tags-any"}, name):
			if r.Service != Compute || r.since(26) {
				tests = append(tests, tagFilter[T](name, values))
			}
		case index != nil && r.Service != Compute:
			tests = append(tests, fieldFilter[T](index, values))
		case r.Service == Network:
			return nil, neutronError(http.StatusBadRequest, "HTTPBadRequest",
				"['%s'] is invalid attribute for filtering", name)
		case r.Service == LoadBalancing:
			return nil, invalid("One or more arguments are either duplicate or invalid")
		}
	}
	return func(item *T) bool {
		return !slices.ContainsFunc(tests, func(test func(*T) bool) bool { return !test(item) })
	}, nil
}

func fieldFilter[T any](index []int, values []string) func(*T) bool {
	wanted := map[string]bool{}
	for _, value := range values {
		wanted[value] = true
	}
	return func(item *T) bool {
		field := reflect.ValueOf(item).Elem().FieldByIndex(index)
		if field.Kind() == reflect.String {
			return wanted[field.String()]
		}
		if list, isList := field.Interface().([]string); isList {
			return slices.ContainsFunc(list, func(value string) bool { return wanted[value] })
		}
		text := fmt.Sprint(field.Interface())
		return slices.ContainsFunc(values, func(value string) bool { return strings.EqualFold(value, text) })
	}
}

func tagFilter[T any](name string, values []string) func(*T) bool {
	wanted := strings.Split(strings.Join(values, ","), ",")
	index := fieldIndex(reflect.TypeFor[T](), "tags")
	return func(item *T) bool {
		if index == nil {
			return true
		}
		tags := reflect.ValueOf(item).Elem().FieldByIndex(index).Interface().([]string)
		present := 0
		for _, tag := range wanted {
			if slices.Contains(tags, tag) {
				present++
			}
		}
		matched := present == len(wanted) || present > 0 && strings.HasSuffix(name, "-any")
		return matched != strings.HasPrefix(name, "not-")
	}
}
