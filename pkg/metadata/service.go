package metadata

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
)

func (r *Reader) fromService(ctx context.Context) (Instance, error) {
	address, err := url.JoinPath(r.settings.ServiceURL, documentPath)
	if err != nil {
		return Instance{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return Instance{}, err
	}
	// The service knows its caller by the source address, so a proxy or a redirect would
	// bring back the identity of another machine.
	client := http.Client{
		Timeout:       r.settings.RequestTimeout,
		Transport:     &http.Transport{Proxy: nil, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return Instance{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Instance{}, fmt.Errorf("%s answered %s", address, response.Status)
	}
	return parse(response.Body)
}
