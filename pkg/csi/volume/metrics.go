package volume

import (
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

var staleRecordsDeleted = metrics.NewCounter(&metrics.CounterOpts{
	Name: "moorline_csi_stale_attachments_deleted_total",
	Help: "Cinder attachment records that were deleted because Nova denied them twice, ten minutes apart.",
})

func init() { legacyregistry.MustRegister(staleRecordsDeleted) }
