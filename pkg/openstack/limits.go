package openstack

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// These limits keep a broken service or proxy from exhausting memory.
const (
	// maxReplyBytes is about ten times a full page of servers.
	maxReplyBytes = 64 << 20
	// maxReplyElements counts the elements of all JSON arrays, nested ones included. The limit on
	// bytes is not enough, as the three bytes "{}," decode to a struct of hundreds.
	maxReplyElements = 500_000
	// A reply with more than manyObjects objects in arrays must have minObjectBytes for each. The
	// smallest real object, which holds only an ID, has 40.
	manyObjects, minObjectBytes = 10_000, 24
	// maxFaultBytes is how much of an error's body is read.
	maxFaultBytes = 1 << 20

	// MaxListPages is the most pages that a list may have. Services give 1,000 items a page by default.
	MaxListPages = 2_000
	// MaxListItems is the most items that a list may have, over all its pages.
	MaxListItems = 200_000
	maxListBytes = 256 << 20
)

var errTooLarge = errors.New("the reply is too large")

// sizeLimit reads each reply into memory, and refuses one that is over a limit before it is decoded.
type sizeLimit struct{ next http.RoundTripper }

func (s sizeLimit) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var elements elementCounter
	body, err := io.ReadAll(io.TeeReader(io.LimitReader(response.Body, maxReplyBytes+1), &elements))
	if err != nil {
		return nil, err
	}
	if len(body) > maxReplyBytes {
		return nil, fmt.Errorf("%w: it has more than %d MiB", errTooLarge, maxReplyBytes>>20)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// elementCounter counts the array elements in the JSON that is written to it, and fails once there
// are too many. Unlike json.Decoder.Token, it allocates nothing for a value.
type elementCounter struct {
	// commas and objects count only those directly inside an array.
	commas, objects, bytes int
	// open has the opening bracket of each array and object that has not ended.
	open              []byte
	inString, escaped bool
}

func (e *elementCounter) Write(text []byte) (int, error) {
	for _, char := range text {
		switch {
		case e.escaped:
			e.escaped = false
		case char == '"':
			e.inString = !e.inString
		case e.inString:
			e.escaped = char == '\\'
		case char == '[' || char == '{':
			if char == '{' && e.inArray() {
				e.objects++
			}
			e.open = append(e.open, char)
		case char == ']' || char == '}':
			e.open = e.open[:max(0, len(e.open)-1)]
		case char == ',' && e.inArray():
			e.commas++
		}
	}
	e.bytes += len(text)
	switch {
	case e.commas >= maxReplyElements:
		return 0, fmt.Errorf("%w: its lists have more than %d items", errTooLarge, maxReplyElements)
	case e.objects > manyObjects && e.bytes < e.objects*minObjectBytes:
		return 0, fmt.Errorf("%w: it lists more than %d objects that are all but empty", errTooLarge, manyObjects)
	}
	return len(text), nil
}

func (e *elementCounter) inArray() bool { return len(e.open) > 0 && e.open[len(e.open)-1] == '[' }
