package openstack

import (
	"bytes"
	"context"
	"encoding/json"
	"hash/maphash"
	"maps"
	"net/url"
	"reflect"
	"slices"
)

// maxEmptyPages is how many pages in a row may be empty and still link to another. A service that
// applies its policy after paging can send a few.
const maxEmptyPages = 100

// List returns every item under key, over all pages, or an error: never part of a list.
func List[T any](ctx context.Context, c *Client, request Request, key string) ([]T, error) {
	return ListWhere(ctx, c, request, key, func(T) bool { return true })
}

// ListWhere is List for the items that keep accepts. A service may ignore a filter that it does
// not know and return everything, so whatever the query asks for is checked here as well.
func ListWhere[T any](ctx context.Context, c *Client, request Request, key string, keep func(T) bool) ([]T, error) {
	query := url.Values{}
	maps.Copy(query, request.Query)
	request.Query = query

	var kept [][]T
	read := listProgress{seed: maphash.MakeSeed(), markers: map[string]bool{}, contents: map[uint64]bool{}}
	for {
		page, err := FetchPage[T](ctx, c, request, key)
		if kind := KindOf(err); len(read.markers) > 0 && (kind == NotFound || kind == Invalid) {
			// The item that marks our place was deleted, which says nothing about the others.
			return nil, request.unusable("the list changed between two pages: %v", err)
		}
		if err != nil {
			return nil, err
		}
		if err := read.add(request, page.raw, len(page.Items), page.Next); err != nil {
			return nil, err
		}
		// The copy lets go of the page's memory, and joining only at the end spares a growing slice.
		kept = append(kept, slices.Clone(slices.DeleteFunc(page.Items, func(item T) bool { return !keep(item) })))
		if page.Next == "" {
			return slices.Concat(kept...), nil
		}
		query.Set("marker", page.Next)
		ctx = continuing(ctx)
	}
}

// listProgress is what has been read of a list. It notices one that will not end.
type listProgress struct {
	seed                     maphash.Seed
	markers                  map[string]bool
	contents                 map[uint64]bool
	items, bytes, emptyPages int
}

func (p *listProgress) add(request Request, raw []byte, items int, next string) error {
	p.items, p.bytes, p.emptyPages = p.items+items, p.bytes+len(raw)+len(next), p.emptyPages+1
	if items > 0 {
		p.emptyPages = 0
	}
	content := maphash.Bytes(p.seed, raw)
	switch {
	case p.items > MaxListItems:
		return request.unusable("the list has more than %d items", MaxListItems)
	case p.bytes > maxListBytes:
		return request.unusable("the list is larger than %d MiB", maxListBytes>>20)
	case items > 0 && p.contents[content], p.markers[next]:
		return request.unusable("the list does not end: a page repeats an earlier one")
	case next == "":
		return nil
	case p.emptyPages >= maxEmptyPages:
		return request.unusable("the list does not end: %d pages in a row are empty", maxEmptyPages)
	case len(p.markers)+1 >= MaxListPages:
		return request.unusable("the list has more than %d pages", MaxListPages)
	}
	p.markers[next], p.contents[content] = true, true
	return nil
}

// Page is one page of a list.
type Page[T any] struct {
	Items []T
	// Next is the marker of the next page, or empty on the last.
	Next string

	raw json.RawMessage
}

// FetchPage returns the one page of a list that the request's query asks for.
func FetchPage[T any](ctx context.Context, c *Client, request Request, key string) (Page[T], error) {
	var body rawReply
	if err := c.Do(ctx, request, &body); err != nil {
		return Page[T]{}, err
	}
	page, reply, err := decodePage[T](request, key, body)
	if err != nil {
		return Page[T]{}, err
	}
	// Only the marker is taken from the link. Its host may be a foreign one, or an internal one
	// behind a proxy, and Octavia's links drop the filters.
	if link := reply.nextLink(key); link != "" {
		if page.Next = markerOf(link); page.Next == "" {
			return Page[T]{}, request.unusable("the link to the next page has no marker")
		}
	}
	return page, nil
}

// decodePage also returns the reply's other members. It goes over the items once, since that is most
// of a large cluster's CPU time.
func decodePage[T any](request Request, key string, body []byte) (page Page[T], reply envelope, err error) {
	decoder, reply := json.NewDecoder(bytes.NewReader(body)), envelope{}
	// The reply check has seen the opening brace.
	_, err = decoder.Token()
	for err == nil {
		var token json.Token
		if token, err = decoder.Token(); token == json.Delim('}') {
			_, err = reply.member(request, key)
			return page, reply, err
		}
		switch name, _ := token.(string); {
		case err != nil:
		case name == key:
			start := decoder.InputOffset()
			if page.Items, err = decodeItems[T](request, key, decoder); err != nil {
				return page, nil, err
			}
			page.raw = body[start:decoder.InputOffset()]
			reply[key] = page.raw
		default:
			var value json.RawMessage
			err = decoder.Decode(&value)
			reply[name] = value
		}
	}
	return page, nil, request.unusable("reading the reply: %v", err)
}

// decodeItems goes item by item, so that a bad list is refused before it takes up memory.
func decodeItems[T any](request Request, key string, decoder *json.Decoder) ([]T, error) {
	if start, _ := decoder.Token(); start != json.Delim('[') {
		return nil, request.unusable("%q in the reply is not a list", key)
	}
	var items []T
	for decoder.More() {
		var item T
		if err := decoder.Decode(&item); err != nil {
			return nil, request.unusable("reading %q in the reply: %v", key, err)
		}
		if reflect.ValueOf(&item).Elem().IsZero() {
			return nil, request.unusable("item %d of %q in the reply is empty", len(items)+1, key)
		}
		if len(items) == MaxListItems {
			return nil, request.unusable("the list has more than %d items", MaxListItems)
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, request.unusable("reading %q in the reply: %v", key, err)
	}
	return items, nil
}

// nextLink reads "<key>_links", or the plain "next" of Glance.
func (e envelope) nextLink(key string) string {
	var links []struct{ Rel, Href string }
	if json.Unmarshal(e[key+"_links"], &links) == nil {
		for _, link := range links {
			if link.Rel == "next" {
				return link.Href
			}
		}
	}
	var next string
	if json.Unmarshal(e["next"], &next) != nil {
		return ""
	}
	return next
}

func markerOf(link string) string {
	parsed, err := url.Parse(link)
	if err != nil {
		return ""
	}
	return parsed.Query().Get("marker")
}
