package controller

import (
	"context"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/csi/volume"
)

// scrapeTimeout is well under Prometheus's default, so that a slow cloud costs only its own quota metrics.
const scrapeTimeout = 5 * time.Second

// GetCapacity returns what the project's quota leaves for a class in a topology.
func (s *Server) GetCapacity(ctx context.Context, req *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	// Unknown parameters are logged for each claim, and need not be for each poll.
	class, err := parseStorageClass(klog.NewContext(ctx, klog.Logger{}), req.GetParameters())
	if err != nil {
		return nil, err
	}
	var requested []*csi.Topology
	if topology := req.GetAccessibleTopology(); topology != nil {
		requested = append(requested, topology)
	}
	where, err := s.place(nil, requested)
	if err != nil {
		return nil, err
	}
	room, err := where.Capacity(ctx,
		volume.CreateRequest{Type: class.volumeType, Zone: class.zone, NodeZones: where.nodeZones()})
	if err != nil {
		return nil, toStatus(err)
	}
	return &csi.GetCapacityResponse{
		AvailableCapacity: room.TotalGiB * gib, MaximumVolumeSize: wrapperspb.Int64(room.LargestGiB * gib),
	}, nil
}

// quotaCollector reads at scrape time, so that a controller which nobody scrapes asks nothing.
type quotaCollector struct {
	metrics.BaseStableCollector
	clouds      []*cloud
	limit, used *metrics.Desc
}

// QuotaCollector returns the metrics of every cloud's quotas.
func (s *Server) QuotaCollector() metrics.StableCollector {
	labels := []string{"cloud", "resource", "volume_type"}
	return &quotaCollector{
		clouds: s.clouds,
		limit: metrics.NewDesc("moorline_csi_quota_limit",
			"The project's Cinder quota. Absent if unlimited. An empty volume_type means all types together.",
			labels, nil, metrics.ALPHA, ""),
		used: metrics.NewDesc("moorline_csi_quota_used",
			"How much of a Cinder quota is used or reserved, by anyone in the project.",
			labels, nil, metrics.ALPHA, ""),
	}
}

func (q *quotaCollector) DescribeWithStability(descriptions chan<- *metrics.Desc) {
	descriptions <- q.limit
	descriptions <- q.used
}

func (q *quotaCollector) CollectWithStability(samples chan<- metrics.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var all sync.WaitGroup
	for _, c := range q.clouds {
		all.Go(func() {
			quotas, err := c.Quotas(ctx)
			if err != nil {
				klog.V(2).InfoS("Cannot read Cinder's quotas", "cloud", c.name, "err", err)
			}
			for _, quota := range quotas {
				labels := []string{c.name, quota.Resource, quota.VolumeType}
				samples <- metrics.NewLazyConstMetric(q.used, metrics.GaugeValue, float64(quota.Used), labels...)
				if quota.Limit >= 0 {
					samples <- metrics.NewLazyConstMetric(q.limit, metrics.GaugeValue, float64(quota.Limit), labels...)
				}
			}
		})
	}
	all.Wait()
}
