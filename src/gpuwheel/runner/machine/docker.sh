#!/bin/sh
# The `docker` of a job. It starts containers as if the job had the machine to itself: they get the job's GPUs and the
# job's /tmp, and a label by which they are removed when the job ends.

if [ -z "$GPUWHEEL_DOCKER" ]; then
  echo "docker: this job has no container engine. --allow-docker gives it one, and with that all your files." >&2
  exit 1
fi

case "$1 $2" in
  "container run" | "container create") shift ;;
  "run "* | "create "*) ;;
  "build "*)
    shift
    eval "exec $GPUWHEEL_DOCKER_BUILD \"\$@\""
    ;;
  *) exec "$GPUWHEEL_DOCKER" "$@" ;;
esac
verb=$1
shift

# Each word is taken from the front of the list, and what it stands for is put at the end.
left=$#
has_seen_image=
while [ "$left" -gt 0 ]; do
  word=$1
  shift
  left=$((left - 1))
  case "$has_seen_image$word" in
    --*=*) option=${word%%=*} value=${word#*=} ;;
    --rm | --init | --privileged | --read-only | --detach | --interactive | --tty | --quiet | --publish-all | \
      --no-healthcheck | --oom-kill-disable | --sig-proxy | --use-api-socket | --help | -[ditqP] | -[ditqP][ditqP] | \
      -[ditqP][ditqP][ditqP] | -[!-]??*)
      set -- "$@" "$word"
      continue
      ;;
    -*)
      [ "$left" -gt 0 ] || exec "$GPUWHEEL_DOCKER" "$verb" "$word" # It says what is missing.
      option=$word value=$1
      shift
      left=$((left - 1))
      ;;
    *)
      has_seen_image=yes
      set -- "$@" "$word"
      continue
      ;;
  esac

  case "$option $value" in
    "--gpus "* | "--runtime nvidia" | "--device nvidia.com/"*)
      if [ -z "$GPUWHEEL_DOCKER_GPUS" ]; then
        echo "docker: $option $value asks for a GPU, and this job's runner has none." >&2
        exit 125
      fi
      eval "set -- \"\$@\" ${has_gpus:-$GPUWHEEL_DOCKER_GPUS}"
      has_gpus=" "
      ;;
    "-v $GPUWHEEL_DOCKER_JOB"* | "--volume $GPUWHEEL_DOCKER_JOB"*) set -- "$@" "--volume=$value" ;;
    "-v /tmp"[/:]* | "--volume /tmp"[/:]*) set -- "$@" "--volume=$GPUWHEEL_DOCKER_TMP${value#/tmp}" ;;
    --*) set -- "$@" "$option=$value" ;;
    *) set -- "$@" "$option" "$value" ;;
  esac
done
# Without --pids-limit, the client asks for a limit of 0. Docker takes that for none, but with podman nothing can fork.
exec "$GPUWHEEL_DOCKER" "$verb" --label "gpuwheel.job=$GPUWHEEL_DOCKER_JOB" --pids-limit=-1 "$@"
