package openstack

import (
	"context"
	"encoding/json"
	"maps"
	"net/url"
)

// maxPages is far above any real list: services give 1,000 items a page by default.
const maxPages = 10_000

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

	var kept []T
	seen := map[string]bool{}
	for range maxPages {
		var page envelope
		if err := c.Do(ctx, request, &page); err != nil {
			if kind := KindOf(err); len(seen) > 0 && (kind == NotFound || kind == Invalid) {
				// The item that marks our place was deleted, which says nothing about the others.
				return nil, request.unusable("the list changed between two pages: %v", err)
			}
			return nil, err
		}
		var items []T
		if err := page.decode(request, key, &items); err != nil {
			return nil, err
		}
		for _, item := range items {
			if keep(item) {
				kept = append(kept, item)
			}
		}
		link := page.nextLink(key)
		if link == "" {
			return kept, nil
		}
		// Only the marker is taken from the link. Its host may be a stranger's or an internal
		// one behind a proxy, and Octavia's links drop the filters.
		marker := markerOf(link)
		if marker == "" || seen[marker] {
			return nil, request.unusable("the link to the next page has no new marker")
		}
		seen[marker] = true
		query.Set("marker", marker)
	}
	return nil, request.unusable("the list has more than %d pages", maxPages)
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
