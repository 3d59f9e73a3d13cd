package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/tests/framework"
)

func volumePageExamples(t *testing.T, language string) string {
	t.Helper()
	var blocks []string
	for _, name := range []string{"volumes.md", "backups.md"} {
		page, err := os.ReadFile("../../docs/" + name)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(page),
			-1) {
			if !strings.HasPrefix(match[1], "# values of") {
				blocks = append(blocks, match[1])
			}
		}
	}
	if language == "yaml" {
		return strings.Join(blocks, "---\n")
	}
	return strings.Join(blocks, "")
}

// TestVolumeExamplesWorkThroughTheSidecars applies the objects in docs/volumes.md and docs/backups.md.
func TestVolumeExamplesWorkThroughTheSidecars(t *testing.T) {
	s := newScenario(t)
	node := s.AddNodes(1)[0]
	s.RegisterCSINode(node)
	plugin := s.StartCSIController(framework.Launch{Args: []string{"--pvc-annotations"}})
	s.StartSnapshotter(plugin)
	s.StartProvisioner(plugin)
	v := &volumeScene{Framework: s, t: t, cinder: cinder.New(s.API)}

	s.Apply(strings.Replace(volumePageExamples(t, "yaml"), "type: multiattach", "type: "+multiattachVolumeType(), 1))
	data, source := v.bind("data", node.Name)
	if terms := data.Spec.NodeAffinity.Required.NodeSelectorTerms; len(terms) != 1 ||
		!slices.Equal(terms[0].MatchExpressions[0].Values, []string{node.Zone}) {
		t.Errorf("the volume is pinned to %v", terms)
	}
	if source.Description != "Claim "+s.Namespace+"/data" || source.Metadata["team"] != "shop" ||
		source.Metadata["csi.storage.k8s.io/pvc/name"] != "data" ||
		data.Spec.CSI.VolumeAttributes[contract.MkfsOptions] == "" {
		t.Errorf("metadata %v, attributes %v", source.Metadata, data.Spec.CSI.VolumeAttributes)
	}
	if pv, clone := v.bind("clone", node.Name); clone.SourceVolumeID != source.ID ||
		!contract.IsCopy(pv.Spec.CSI.VolumeAttributes, nil) {
		t.Errorf("the clone is %+v with %v", clone, pv.Spec.CSI.VolumeAttributes)
	}
	v.awaitSnapshotsReady()
	if _, restored := v.bind("restored", node.Name); restored.SnapshotID == "" || restored.SizeGiB != 2 {
		t.Errorf("the restored volume is %+v", restored)
	}
	if _, shared := v.bind("shared", node.Name); !shared.Multiattach {
		t.Errorf("the shared volume is %+v", shared)
	}
	if left := s.Leftovers(); len(left) != 6 {
		t.Errorf("the cloud has %v, want four volumes, a snapshot and a backup", left)
	}

	if out, err := s.Kubectl(t.Context(), "-n", s.Namespace, "delete", "--all", "--wait=false",
		"volumesnapshots,pvc"); err != nil {
		t.Fatal(out, err)
	}
	s.AwaitNothingLeft()
}

// bind picks a Node for a claim as the scheduler would, and waits for its volume.
func (v *volumeScene) bind(name, nodeName string) (*corev1.PersistentVolume, cinder.Volume) {
	v.t.Helper()
	ctx, claims := v.t.Context(), v.Client.CoreV1().PersistentVolumeClaims(v.Namespace)
	selected := `{"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "` + nodeName + `"}}}`
	var pv *corev1.PersistentVolume
	v.Eventually("claim "+name+" is bound", func() error {
		claim, err := claims.Patch(ctx, name, types.MergePatchType, []byte(selected), metav1.PatchOptions{})
		if err != nil || claim.Status.Phase != corev1.ClaimBound {
			return fmt.Errorf("not bound (%w): %v", err, v.Warnings(name))
		}
		pv, err = v.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		return err
	})
	volume, err := v.cinder.Volume(ctx, pv.Spec.CSI.VolumeHandle)
	if err != nil {
		v.t.Fatal(err)
	}
	return pv, volume
}

func (v *volumeScene) awaitSnapshotsReady() {
	v.t.Helper()
	resource := schema.GroupVersionResource{
		Group: "snapshot.storage.k8s.io", Version: "v1", Resource: "volumesnapshots",
	}
	v.Eventually("the VolumeSnapshots are ready", func() error {
		snapshots, err := v.Dynamic.Resource(resource).Namespace(v.Namespace).List(v.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, snapshot := range snapshots.Items {
			if ready, _, _ := unstructured.NestedBool(snapshot.Object, "status", "readyToUse"); !ready {
				return fmt.Errorf("%s: %v", snapshot.GetName(), snapshot.Object["status"])
			}
		}
		return nil
	})
}
