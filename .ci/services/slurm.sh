# A one-node Slurm on loopback. It claims 8 cores, so that several jobs run at once on any machine.

if ! command -v slurmctld >/dev/null || ! command -v munged >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        slurmctld slurmd slurm-client munge >/dev/null
fi

slurm_home=$WORK/slurm
slurm_node=$(hostname -s)
mkdir -p "$slurm_home/state" "$slurm_home/spool"
(umask 077 && head -c 128 /dev/urandom >"$slurm_home/munge.key")

# The three plug-ins that track processes, and cgroup.conf, keep Slurm away from the host's cgroups.
printf '%s\n' CgroupPlugin=cgroup/v1 CgroupAutomount=no >"$slurm_home/cgroup.conf"
cat >"$slurm_home/slurm.conf" <<CONF
ClusterName=nc2zarr
SlurmUser=root
SlurmctldHost=$slurm_node(127.0.0.1)
SlurmctldPort=${NC2ZARR_TEST_SLURM_PORT:-16817}
SlurmdPort=$((${NC2ZARR_TEST_SLURM_PORT:-16817} + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/munge
AuthInfo=socket=$slurm_home/munge.sock

StateSaveLocation=$slurm_home/state
SlurmdSpoolDir=$slurm_home/spool
SlurmctldPidFile=$slurm_home/slurmctld.pid
SlurmdPidFile=$slurm_home/slurmd.pid

ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true

SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5

NodeName=$slurm_node NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=debug Nodes=ALL Default=YES State=UP
CONF

# Only the tests that ask for Slurm get SLURM_CONF: to the others, this is no login node.
export NC2ZARR_TEST_SLURM_CONF=$slurm_home/slurm.conf

munged --foreground --force --socket="$slurm_home/munge.sock" --key-file="$slurm_home/munge.key" \
    --pid-file="$slurm_home/munged.pid" --seed-file="$slurm_home/seed" >"$slurm_home/munged.log" 2>&1 &
PIDS+=($!)
for _ in $(seq 100); do
    [ -S "$slurm_home/munge.sock" ] && break
    sleep 0.1
done
for slurm_daemon in slurmctld slurmd; do
    SLURM_CONF=$NC2ZARR_TEST_SLURM_CONF $slurm_daemon -D >"$slurm_home/$slurm_daemon.log" 2>&1 &
    PIDS+=($!)
done

slurm_is_idle() {
    [ "$(SLURM_CONF=$NC2ZARR_TEST_SLURM_CONF sinfo --noheader --format=%T 2>/dev/null)" = idle ]
}
for _ in $(seq 120); do
    slurm_is_idle && break
    sleep 0.5
done
if ! slurm_is_idle; then
    tail -n 20 "$slurm_home"/*.log >&2
    echo "Slurm did not start." >&2
    exit 1
fi
