package octavia

import (
	"context"
	"net/url"
)

// MonitorSettings are what can change in a health monitor. Times are in seconds.
type MonitorSettings struct {
	Delay          int    `json:"delay"`
	Timeout        int    `json:"timeout"`
	MaxRetries     int    `json:"max_retries"`
	MaxRetriesDown int    `json:"max_retries_down,omitempty"`
	Method         string `json:"http_method,omitempty"`
	Path           string `json:"url_path,omitempty"`
	ExpectedCodes  string `json:"expected_codes,omitempty"`
}

// NewMonitor asks for a health monitor. PoolID is left out inside a NewPool.
type NewMonitor struct {
	MonitorSettings
	Name   string   `json:"name"`
	Type   string   `json:"type"`
	PoolID string   `json:"pool_id,omitempty"`
	Tags   []string `json:"tags,omitempty"`
}

// Monitor is a health monitor as Octavia reports it.
type Monitor struct {
	MonitorSettings
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	ProjectID string   `json:"project_id"`
	Status    Status   `json:"provisioning_status"`
	Type      string   `json:"type"`
	Tags      []string `json:"tags"`
}

func monitors() collection {
	return collection{path: "lbaas/healthmonitors", key: "healthmonitor", op: "loadbalancer_healthmonitor"}
}

// Monitors lists those of the whole project.
func (c *Client) Monitors(ctx context.Context) ([]Monitor, error) {
	return list(ctx, c, monitors(), url.Values{}, func(monitor Monitor, project string) bool {
		return monitor.ProjectID == project && monitor.Status != Deleted
	})
}

// Monitor reads one health monitor.
func (c *Client) Monitor(ctx context.Context, id string) (Monitor, error) {
	return get[Monitor](ctx, c, monitors(), id)
}

// CreateMonitor fails if the pool has one already.
func (c *Client) CreateMonitor(ctx context.Context, monitor NewMonitor) error {
	_, err := create(ctx, c, monitors(), monitor)
	return err
}

// UpdateMonitor cannot change the type: that takes a new monitor.
func (c *Client) UpdateMonitor(ctx context.Context, id string, change MonitorSettings) error {
	return update(ctx, c, monitors(), id, change)
}

// DeleteMonitor removes a health monitor.
func (c *Client) DeleteMonitor(ctx context.Context, id string) error {
	return c.remove(ctx, monitors(), id, nil)
}
