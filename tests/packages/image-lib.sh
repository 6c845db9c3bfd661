# shellcheck shell=bash
# For the checks of the Containerfile's images, which are built on node 1.

# shellcheck source-path=SCRIPTDIR
source "${BASH_SOURCE[0]%/*}/lib.sh"

# start_lab_to_build PROGRAM: the program is in the build's context, and on no node's PATH.
start_lab_to_build() {
  # shellcheck disable=SC2119
  start_lab
  mkdir "$LAB_DIR/share/programs"
  cp "$1" "$LAB_DIR/share/programs"
  cp "$repository"/packaging/container/* "$LAB_DIR/share"
}

# build_image NAME [TARGET]: gives node 1's containerd, which must be running, the image localhost/NAME:latest.
build_image() {
  echo '{"default": [{"type": "insecureAcceptAnything"}]}' | put 1 /etc/containers/policy.json
  # The lab can pull nothing, so its system tree stands in for the base image.
  check "buildah builds the image $1" "
    export BUILDAH_ISOLATION=chroot TMPDIR=/tmp
    base=\$(buildah from scratch)
    buildah copy -q \$base /opt/tools/tree /
    buildah commit -q --rm \$base base
    buildah build --pull-never --build-arg BASE=localhost/base -t $1 ${2:+--target $2} -f /share/Containerfile /share/programs
    buildah push -q $1 docker-archive:/share/image.tar:localhost/$1:latest
    ctr -n k8s.io images import /share/image.tar"
  echo "the image takes $(du -m "$LAB_DIR/share/image.tar" | cut -f1) MiB, uncompressed"
}
