"""A read-only container registry that answers every tag with a repository's newest image.

registry.py add STORE NAME FOLDER CONFIG
registry.py serve STORE ADDRESS
"""
import hashlib
import http.server
import json
import pathlib
import re
import shutil
import subprocess
import sys

MEDIA = 'application/vnd.oci.image.'


def put(store, content, kind):
    digest = 'sha256:' + hashlib.sha256(content).hexdigest()
    store.mkdir(exist_ok=True)
    if not (store / digest).exists():
        (store / digest).write_bytes(content)
    return {'mediaType': MEDIA + kind, 'digest': digest, 'size': len(content)}


def newest(store, name):
    return store / name.replace('/', '+')


def add(store, name, folder, config):
    # Not compressed, which spares the emulated guests the work.
    files = subprocess.check_output(['tar', '--create', '--sort=name', '--mtime=@0', '--directory', folder, '.'])
    layer = put(store, files, 'layer.v1.tar')
    image = {'architecture': 'amd64', 'os': 'linux', 'config': json.loads(config),
             'rootfs': {'type': 'layers', 'diff_ids': [layer['digest']]}}
    manifest = {'schemaVersion': 2, 'mediaType': MEDIA + 'manifest.v1+json', 'layers': [layer],
                'config': put(store, json.dumps(image).encode(), 'config.v1+json')}
    digest = put(store, json.dumps(manifest).encode(), 'manifest.v1+json')['digest']
    newest(store, name).write_text(digest)
    print(digest[-12:])


def serve(store, address):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked = re.match(r'/v2/([a-z/-]+)/(?:manifests|blobs)/(sha256:[0-9a-f]{64})?', self.path)
            if not asked or not newest(store, asked[1]).is_file():
                return self.send_error(404)
            blob = store / (asked[2] or newest(store, asked[1]).read_text())
            self.send_response(200)
            self.send_header('Content-Type', MEDIA + 'manifest.v1+json')
            self.send_header('Content-Length', blob.stat().st_size)
            self.send_header('Docker-Content-Digest', blob.name)
            self.end_headers()
            return blob

        def do_GET(self):
            if blob := self.do_HEAD():
                with blob.open('rb') as content:
                    shutil.copyfileobj(content, self.wfile)

    http.server.ThreadingHTTPServer((address, 5000), Handler).serve_forever()


if __name__ == '__main__':
    {'add': add, 'serve': serve}[sys.argv[1]](pathlib.Path(sys.argv[2]), *sys.argv[3:])
