//! How the user's command and a placement meet: what the command asks of the plan, and the
//! variables that its program gets.

use super::placeholders::Placeholders;
use super::variables::for_any_program;
use super::workers;
use crate::container::{self, Apptainer, Passage};
use crate::fault::Fault;
use crate::gpu::{likely_vendor, mask};
use crate::options::variables::SetVariable;
use crate::options::{Expose, MpsChoice, OmpThreads, Settings};
use crate::plan::GpusPerRank;
use crate::programs::openmp::{THREADS, THREADS_SET, users_thread_count, users_threads};
use crate::programs::{Mentions, ThreadChoice, Workers, jax};
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Identity;
use crate::site::launcher::{self, starts_ranks};
use crate::sys::command::Variable;
use crate::sys::{Env, file_name};

/// `--set` of these says what the rank may use, and gpurun builds its own value on that.
const INPUTS: [&str; 7] =
    [mask::CUDA, mask::ROCR, mask::HIP, mask::OPENCL, mask::ZE, "PATH", "LD_LIBRARY_PATH"];

/// Undoes what the launcher of `gpurun -n` has done to the environment, and applies `--set`. Both
/// come before the placement, which heeds `PATH`, the mask and `OMP_NUM_THREADS`. A `--set` that
/// needs the placement comes later.
///
/// # Safety
/// The process must have no other thread.
pub unsafe fn restore_environment(
    env: &Env,
    identity: &Identity,
    launched: bool,
    set: &[SetVariable],
) -> Env {
    let mut changes = if launched { launcher::carried_variables(env) } else { Vec::new() };
    let values = Placeholders::before_placement(identity, set);
    changes.extend(values.variables.iter().map(SetVariable::variable));
    let mut env = env.clone();
    // SAFETY: as the caller vouches.
    unsafe { env.apply(&changes) };
    env
}

/// A launcher such as mpirun that the command's shell script runs without gpurun.
fn inner_launcher(command: &Mentions) -> Option<String> {
    let commands = command.main_script.as_ref()?.shell_commands()?;
    let launcher =
        commands.iter().map(|path| file_name(path.as_ref())).find(|name| starts_ranks(name));
    if command.names().any(|name| name == "gpurun") { None } else { launcher }
}

/// The user's command, with the names that its `--set` and `--unset` give.
pub struct ProgramEnvironment<'a> {
    /// The rank's own environment.
    pub env: &'a Env,
    /// The command's words.
    pub command: Mentions,
    /// The workers that it starts, if it is a launcher such as torchrun.
    pub workers: Option<Workers>,
    /// The variables of `--set`.
    pub set: Vec<&'a str>,
    /// Those of them that need the placement.
    pub set_later: &'a [String],
    /// The names of the placeholders in the command and its options.
    pub placeholders: Vec<String>,
    /// The variables that the program is not to get.
    pub unset: &'a [String],
}

impl ProgramEnvironment<'_> {
    /// Adds to a rank's request what its program's own options mean for the plan.
    pub fn inform(&self, request: &mut RankRequest, identity: &Identity) {
        let has_variable =
            users_threads(self.env).is_some() && !self.unset.iter().any(|name| name == THREADS);
        request.missing_thread_option =
            self.command.missing_thread_option(has_variable).map(str::to_owned);
        if self.is_fixed(THREADS) {
            request.threads =
                if self.set.contains(&THREADS) { users_thread_count(self.env) } else { None };
        } else if let ThreadChoice::Option(Some(count)) = self.command.thread_choice() {
            request.threads = Some(count);
        }
        self.unset.iter().for_each(|name| request.pinning.remove(name));
        let is_of_mask = |name: &&String| mask::VARIABLES.contains(&name.as_str());
        request.other_masks.unset = self.unset.iter().filter(is_of_mask).cloned().collect();
        if self.set.contains(&mask::ZE) {
            request.other_masks.granted.clear();
        }
        request.fixed = self.set.iter().map(|&name| name.to_owned()).collect();
        request.pin_option = self.command.pin_option().map(str::to_owned);

        self.inform_of_container(request);
        if let Some(workers) = &self.workers {
            workers::inform(request, workers, identity);
        }
        if let Some(launcher) = inner_launcher(&self.command) {
            request.warnings.push(format!(
                "the script runs {launcher}, whose ranks will all get this one placement; \
                 put gpurun inside the script instead: {launcher} [its options] gpurun PROGRAM"
            ));
        }

        request.warnings.extend(self.about_numbers_in_mask(&request.settings));

        let own_gpus = match request.settings.gpus_per_rank {
            Some(GpusPerRank::Exactly(count)) => count,
            _ => 1,
        };
        if let Some(choice) = self.command.device_choice()
            && choice.gpus > own_gpus
            && request.settings.expose.is_none()
        {
            request.settings.expose = Some(Expose::All);
            request.warnings.push(format!(
                "the program chooses its GPUs with {}, so it sees them all, and its cores may be \
                 far from its GPU; drop that option to let gpurun choose",
                choice.option
            ));
        }
    }

    /// A warning if a mask is made of numbers or UUIDs that only CUDA reads as gpurun means them.
    fn about_numbers_in_mask(&self, settings: &Settings) -> Option<String> {
        let is_mask = |word: &str| mask::MASKS.iter().any(|name| word.contains(name));
        let name = self.placeholders.iter().find(|name| name.starts_with("gpu"))?;
        if !self.command.words().any(is_mask) && !self.set_later.iter().any(|name| is_mask(name)) {
            return None;
        }
        let vendor = likely_vendor(self.env, settings.driver.vendor);
        (!vendor.is_nvidia()).then(|| {
            format!(
                "in a mask, {{gpurun:{name}}} may not name the rank's {vendor} GPU; use {}={{gpurun:mask}}",
                vendor.mask_variable()
            )
        })
    }

    /// What the user has set for a container alone counts like the variable itself.
    fn inform_of_container(&self, request: &mut RankRequest) {
        let apptainer = Apptainer::new(self.env, &self.command);
        if apptainer.is_named() {
            let mut mask = request.mask();
            // The order belongs to the mask that it was given with.
            let has_cuda_mask = mask.value.is_some();
            for name in mask::VARIABLES {
                if mask.get(name).is_none() && !(name == mask::CUDA_ORDER && has_cuda_mask) {
                    mask.set(name, apptainer.users_value(name));
                }
            }
            request.set_mask(mask);
        }
        if apptainer.is_named() && request.threads.is_none() {
            request.threads = self.containers_threads().and_then(|count| count.parse().ok());
        }
        if request.settings.gives_gpu_to(request.local_rank) {
            request.warnings.extend(container::about_fixed_mask(&self.command));
            request.warnings.extend(container::about_lost_placement(
                &self.command,
                || likely_vendor(self.env, request.settings.driver.vendor),
                request.settings.mps != MpsChoice::Off,
            ));
        }
    }

    /// The number of threads that the user, and not an outer gpurun, has set for a container.
    fn containers_threads(&self) -> Option<&str> {
        let apptainer = Apptainer::new(self.env, &self.command);
        apptainer
            .users_value(THREADS)
            .filter(|&count| apptainer.users_value(THREADS_SET) != Some(count))
    }

    /// What takes `changes` into a container that the command starts.
    pub fn container_passage(&self, changes: &[Variable], placement: &RankPlacement) -> Passage {
        if !Apptainer::new(self.env, &self.command).may_run(changes) {
            return Passage::default();
        }
        let env = self.env.with(changes);
        let apptainer = Apptainer::new(&env, &self.command);
        let mut changes = changes.to_vec();
        // As on the host, the user's own choice of adapters and threads stays.
        let has_our_threads =
            changes.iter().any(|(name, value)| name == THREADS_SET && value.is_some());
        changes.retain(|(name, value)| match name.as_str() {
            THREADS | THREADS_SET if has_our_threads || value.is_none() => {
                self.containers_threads().is_none()
            }
            _ => {
                let is_network = placement.network.iter().any(|(known, _)| known == name);
                !is_network || apptainer.users_value(name).is_none()
            }
        });
        let mut passage = apptainer.passage(&changes, placement);
        let is_input =
            |name: &str| INPUTS.iter().chain(&["BIND"]).any(|input| name.ends_with(input));
        passage.variables.retain(|(name, _)| is_input(name) || !self.is_fixed(name));
        passage
    }

    fn is_fixed(&self, name: &str) -> bool {
        (self.set.contains(&name) && !INPUTS.contains(&name))
            || (mask::MASKS.contains(&name) && self.set_later.iter().any(|later| later == name))
            || self.unset.iter().any(|unset| unset == name)
    }

    /// The changes to the environment of a rank that this process has placed, after those of `--set`.
    /// `of_torch` are those for `--torch`.
    pub fn variables(
        &self,
        identity: &Identity,
        placement: &RankPlacement,
        settings: &Settings,
        users: &[Variable],
        of_torch: Vec<Variable>,
    ) -> Vec<Variable> {
        let mut variables = for_any_program(&self.env.with(users), identity, placement, settings);
        variables.extend(self.for_program(placement, settings.omp_threads));
        variables.extend(of_torch);
        self.overridden(variables)
    }

    /// An outer gpurun's masks for AMD and Intel lead to other GPUs if one variable is taken away.
    pub fn check_unset(&self, placement: &RankPlacement) -> Result<(), Fault> {
        let needed = [mask::ROCR, mask::ZE, mask::ZE_HIERARCHY];
        let is_needed = |name: &&String| needed.contains(&name.as_str()) && self.env.has(name);
        match self.unset.iter().find(is_needed) {
            Some(name) if !placement.exposure.vendor.is_nvidia() => Err(Fault::usage(format!(
                "--unset {name} would take this rank off the GPU that an outer gpurun has given it; \
                 give the option to that one"
            ))),
            _ => Ok(()),
        }
    }

    /// The changes for a rank that an outer gpurun has placed, which did not see this command.
    pub fn removals(&self, placement: &RankPlacement) -> Vec<Variable> {
        let mut variables = self.for_program(placement, OmpThreads::Auto);
        variables.retain(|(_, value)| value.is_none());
        self.overridden(variables)
    }

    fn overridden(&self, mut variables: Vec<Variable>) -> Vec<Variable> {
        variables.retain(|(name, _)| !self.is_fixed(name));
        variables.extend(self.unset.iter().map(|name| (name.clone(), None)));
        variables
    }

    fn for_program(&self, placement: &RankPlacement, wish: OmpThreads) -> Vec<Variable> {
        let exposure = &placement.exposure;
        let devices = match &self.workers {
            Some(workers) if workers::are_several(workers, placement) => &[][..],
            _ => &exposure.devices,
        };
        let mut variables = self.command.device_variables(devices, exposure.shown.len());
        if let Some(workers) = &self.workers {
            variables.extend(workers::variables(workers, &self.command, placement));
        }
        variables.extend(self.memory_fraction(placement));
        let openmp = placement.openmp.iter();
        variables.extend(openmp.map(|(name, value)| (name.clone(), Some(value.into()))));
        if !self.is_fixed(THREADS) {
            variables.extend(self.thread_count(placement.threads, wish));
        }
        variables
    }

    fn memory_fraction(&self, placement: &RankPlacement) -> Vec<Variable> {
        let apptainer = Apptainer::new(self.env, &self.command);
        let is_users = |name| self.set.contains(&name) || apptainer.users_value(name).is_some();
        let is_open = !is_users(jax::FRACTION)
            && !is_users(jax::NEWER_FRACTION)
            && !self.is_fixed(jax::FRACTION);
        jax::variables(
            self.env,
            &self.command,
            if is_open { placement.memory_fraction } else { None },
        )
    }

    fn thread_count(&self, cores: usize, wish: OmpThreads) -> Vec<Variable> {
        let (count, is_ours) = match (wish, self.command.thread_choice()) {
            (OmpThreads::Exactly(count), ThreadChoice::Variable | ThreadChoice::Automatic) => {
                (Some(count), false)
            }
            (OmpThreads::Keep, _) => return Vec::new(),
            _ if users_threads(self.env).is_some() || cores == 0 => return Vec::new(),
            // Each of its ranks would take all of the cores.
            _ if inner_launcher(&self.command).is_some() => (None, false),
            (_, ThreadChoice::Variable) => (Some(cores), true),
            // What an outer gpurun has set goes too.
            (_, ThreadChoice::Automatic | ThreadChoice::Option(_)) => (None, false),
        };
        let value = count.map(|count| count.to_string().into());
        let record = if is_ours { value.clone() } else { None };
        vec![(THREADS.into(), value), (THREADS_SET.into(), record)]
    }
}
