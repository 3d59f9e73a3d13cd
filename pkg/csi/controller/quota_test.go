package controller

import (
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/component-base/metrics"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func withQuotas() fakecloud.Options {
	return fakecloud.Options{Quotas: map[fakecloud.Quota]int{
		fakecloud.Gigabytes: 100, fakecloud.VolumeSize: 50,
		fakecloud.Gigabytes.OfType("fast"): 10, fakecloud.Volumes.OfType("multiattach"): 0,
	}}
}

func TestCapacityFollowsTheQuotaAtOneRequestAMinute(t *testing.T) {
	run(t, withQuotas(), func(f *fixture) {
		f.cloud.AddVolume(fakecloud.VolumeSpec{Type: "fast", Size: 4})
		for minute := range 3 {
			f.cloud.ResetRequests()
			for _, c := range []struct {
				volumeType, availability, zone string
				total, largest                 int64
			}{
				{"", "", "az1", 96, 50}, {"FAST", "", "az2", 6, 6}, {"multiattach", "", "az1", 0, 0},
				{"no-such-type", "", "az1", 0, 0}, {"", "", "no-storage", 0, 0}, {"", "az2", "az1", 0, 0},
			} {
				got := must(f, f.GetCapacity, &csi.GetCapacityRequest{
					Parameters:         csicall.Pairs("type", c.volumeType, "availability", c.availability),
					AccessibleTopology: &csi.Topology{Segments: csicall.Pairs(contract.ZoneKey, c.zone)},
				})
				if got.GetAvailableCapacity() != c.total*gib || got.GetMaximumVolumeSize().GetValue() != c.largest*gib {
					t.Errorf("%+v: got %v", c, got)
				}
			}
			if requests := f.cloud.Requests(); minute > 0 && len(requests) != 1 {
				t.Errorf("asked %v", requests)
			}
			time.Sleep(61 * time.Second)
		}
	})
}

func TestQuotaMetricsSurviveACloudThatHangs(t *testing.T) {
	run(t, withQuotas(), func(f *fixture) {
		f.cloud.AddVolume(fakecloud.VolumeSpec{Type: "fast", Size: 4})
		f.addCloud("east").Inject(fakecloud.Fault{Hang: true})
		registry := metrics.NewKubeRegistry()
		registry.CustomMustRegister(f.QuotaCollector())
		families, err := registry.Gather()
		got := map[string]float64{}
		for _, family := range families {
			for _, sample := range family.GetMetric() {
				name := family.GetName()
				for _, label := range sample.GetLabel() {
					name += "," + label.GetValue()
				}
				got[name] = sample.GetGauge().GetValue()
			}
		}
		_, unlimited := got["moorline_csi_quota_limit,,volumes,"]
		if err != nil || unlimited || got["moorline_csi_quota_limit,,gigabytes,fast"] != 10 ||
			got["moorline_csi_quota_used,,gigabytes,fast"] != 4 || got["moorline_csi_quota_used,,volumes,"] != 1 {
			t.Errorf("got %v, %v", got, err)
		}
		time.Sleep(5 * time.Minute) // The abandoned read must end within the test.
	})
}
