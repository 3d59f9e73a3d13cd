package installation

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podFiles reads files as a pod would see them. It never falls back on this machine's files:
// a cluster's configuration could then send any of them to a server of its choice.
type podFiles struct {
	program   *program
	namespace string
	local     map[string]string
	secret    func(name string) (map[string][]byte, error)
	configMap func(name string) (map[string][]byte, error)
}

func newPodFiles(ctx context.Context, kube *Kube, options Options, p *program) *podFiles {
	return &podFiles{
		program: p, namespace: options.Namespace, local: options.PodFiles,
		secret: cached(func(name string) (map[string][]byte, error) {
			secret, err := kube.CoreV1().Secrets(options.Namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, fmt.Errorf("%w; see --controller-namespace, --cloud-secret and --cloud-config", err)
			}
			return secret.Data, nil
		}),
		configMap: cached(func(name string) (map[string][]byte, error) {
			configMap, err := kube.CoreV1().ConfigMaps(options.Namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			data := map[string][]byte{}
			for key, text := range configMap.Data {
				data[key] = []byte(text)
			}
			return data, nil
		}),
	}
}

func cached(read func(string) (map[string][]byte, error)) func(string) (map[string][]byte, error) {
	known := map[string]map[string][]byte{}
	return func(name string) (data map[string][]byte, err error) {
		if known[name] == nil {
			known[name], err = read(name)
		}
		return known[name], err
	}
}

func (f *podFiles) origin() string {
	first := f.program.configPath()
	if volume, _ := f.locate(first); volume.Secret != nil {
		return "Secret " + f.namespace + "/" + volume.Secret.SecretName
	}
	return first + " in the pod"
}

// locate returns the volume of the innermost mount that holds a file, and the path within it.
func (f *podFiles) locate(file string) (volume v1.Volume, inside string) {
	longest := 0
	for _, mount := range f.program.container.VolumeMounts {
		folder := path.Clean(mount.MountPath)
		rest, holds := strings.CutPrefix(path.Join("/", file)+"/", folder+"/")
		if !holds || len(folder) < longest {
			continue
		}
		for _, candidate := range f.program.volumes {
			if candidate.Name == mount.Name {
				volume, inside, longest = candidate, path.Join(mount.SubPath, rest), len(folder)
			}
		}
	}
	return volume, inside
}

// reaches reports whether a file is given or lies in a Secret or a ConfigMap.
func (f *podFiles) reaches(file string) bool {
	volume, _ := f.locate(file)
	return f.local[file] != "" || len(projections(volume)) > 0
}

// outOfReachError counts as a missing file, so that a search goes on to the next place.
type outOfReachError struct{ file string }

func (e outOfReachError) Error() string {
	return fmt.Sprintf("no Secret or ConfigMap of the pod holds it; give a copy with --pod-file %s=FILE", e.file)
}

func (outOfReachError) Unwrap() error { return fs.ErrNotExist }

func (f *podFiles) open(file string) (io.ReadCloser, error) {
	if local, given := f.local[file]; given {
		return os.Open(local) //nolint:gosec // The user named it on the command line.
	}
	volume, inside := f.locate(file)
	for _, source := range projections(volume) {
		var (
			data  map[string][]byte
			items []v1.KeyToPath
			err   error
		)
		switch {
		case source.Secret != nil:
			data, err = f.secret(source.Secret.Name)
			items = source.Secret.Items
		case source.ConfigMap != nil:
			data, err = f.configMap(source.ConfigMap.Name)
			items = source.ConfigMap.Items
		}
		if err != nil {
			return nil, err
		}
		if content, found := data[keyFor(inside, items)]; found {
			return io.NopCloser(bytes.NewReader(content)), nil
		}
	}
	return nil, outOfReachError{file}
}

func projections(volume v1.Volume) []v1.VolumeProjection {
	switch {
	case volume.Secret != nil:
		name := v1.LocalObjectReference{Name: volume.Secret.SecretName}
		return []v1.VolumeProjection{
			{Secret: &v1.SecretProjection{LocalObjectReference: name, Items: volume.Secret.Items}},
		}
	case volume.ConfigMap != nil:
		name := volume.ConfigMap.LocalObjectReference
		return []v1.VolumeProjection{
			{ConfigMap: &v1.ConfigMapProjection{LocalObjectReference: name, Items: volume.ConfigMap.Items}},
		}
	case volume.Projected != nil:
		return volume.Projected.Sources
	}
	return nil
}

func keyFor(file string, items []v1.KeyToPath) string {
	if len(items) == 0 {
		return file
	}
	for _, item := range items {
		if path.Clean(item.Path) == file {
			return item.Key
		}
	}
	return ""
}
