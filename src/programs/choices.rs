//! The GPUs and threads that a command chooses with its own options, and the variables that suit it.

use super::mentions::Mentions;
use super::openmp;
use super::table::{Build, Devices, Form, PROGRAMS, Program, Threads};
use crate::node::Ordinal;
use crate::sys::command::Variable;
use crate::sys::file_name;
use crate::units::with_commas;

/// Who decides how many threads a program runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ThreadChoice {
    /// `OMP_NUM_THREADS`.
    Variable,
    /// The program, unless the user gives a number.
    Automatic,
    /// An option of the program, which asks for this many where that can be read.
    Option(Option<usize>),
}

/// An option of the program that needs some number of visible GPUs.
pub struct DeviceChoice {
    /// The option with its value.
    pub option: String,
    /// The highest device number that it names, plus one.
    pub gpus: usize,
}

impl Devices {
    fn needed(self, value: &str) -> Option<usize> {
        let highest: usize = match self {
            Devices::None => return None,
            Devices::Count => return value.parse().ok(),
            Devices::One => value.parse().ok()?,
            Devices::Digits if value.contains(',') => {
                value.split(',').filter_map(|id| id.parse().ok()).max()?
            }
            Devices::Digits if value.bytes().all(|digit| digit.is_ascii_digit()) => {
                (value.bytes().max()? - b'0').into()
            }
            Devices::Digits => return None,
        };
        highest.checked_add(1)
    }
}

impl Program {
    fn may_be_called(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|start| name.starts_with(start))
    }
}

impl Mentions {
    fn holds(&self, program: &Program) -> bool {
        program.names.is_empty() || self.names().any(|name| program.may_be_called(name))
    }

    #[cold]
    fn runs_build(&self, program: &Program, build: Build) -> bool {
        self.executables().any(|path| {
            program.may_be_called(&file_name(&path)) && build.describes(&self.env, &path)
        })
    }

    fn programs(&self) -> impl Iterator<Item = &'static Program> {
        PROGRAMS.iter().filter(|program| self.holds(program))
    }

    fn has(&self, option: &str) -> bool {
        self.after(option).next().is_some()
    }

    fn values<'a>(&'a self, option: &'a str) -> impl Iterator<Item = &'a str> {
        self.after(option).filter_map(|rest| rest.first()).map(String::as_str)
    }

    /// Who decides the number of threads.
    pub fn thread_choice(&self) -> ThreadChoice {
        let options = self.programs().flat_map(|program| program.thread_options);
        let given: Vec<(Threads, &str)> = options
            .filter_map(|&(option, meaning)| Some((meaning, self.values(option).next()?)))
            .collect();
        let numbers = |wanted: Threads| {
            let values = given.iter().filter(move |(meaning, _)| *meaning == wanted);
            values.filter_map(|(_, value)| value.parse::<usize>().ok()).filter(|&count| count > 0)
        };
        let mut automatic = self.programs().flat_map(|program| program.counts_threads_itself);
        if given.iter().any(|(_, value)| value.contains(openmp::THREADS)) {
            ThreadChoice::Variable
        } else if !given.is_empty() {
            let factors = numbers(Threads::Ranks).chain(numbers(Threads::PerRank));
            let product = factors.reduce(usize::saturating_mul);
            ThreadChoice::Option(numbers(Threads::Total).next().or(product))
        } else if automatic.any(|own| self.names().any(|name| name == *own)) {
            ThreadChoice::Automatic
        } else {
            ThreadChoice::Variable
        }
    }

    /// The option that a program lacks, if without it the program starts threads for CPUs outside
    /// its mask. `has_variable` tells whether it gets `OMP_NUM_THREADS`.
    pub fn missing_thread_option(&self, has_variable: bool) -> Option<&'static str> {
        let program = self.programs().find(|program| {
            program.ignores_mask_in.is_some_and(|subcommand| self.has(subcommand))
                && self.names().any(|name| program.counts_threads_itself.contains(&name))
        })?;
        // A count of 0 leaves the choice to the program.
        let is_given = |option: &str| self.values(option).any(|value| value != "0");
        let (total, _) =
            program.thread_options.iter().find(|(_, meaning)| *meaning == Threads::Total)?;
        let has_all_factors =
            program.thread_options.iter().all(|&(option, meaning)| match meaning {
                Threads::Ranks => is_given(option),
                Threads::PerRank => is_given(option) || has_variable,
                Threads::Total | Threads::Part => true,
            });
        if is_given(total) || has_all_factors { None } else { Some(total) }
    }

    /// The option that needs the most GPUs.
    pub fn device_choice(&self) -> Option<DeviceChoice> {
        let options = self.programs().flat_map(|program| program.device_options);
        let choices = options.flat_map(|&(option, devices)| {
            self.values(option).filter_map(move |value| {
                let gpus = devices.needed(value)?;
                Some(DeviceChoice { option: format!("{option} {value}"), gpus })
            })
        });
        choices.max_by_key(|choice| choice.gpus)
    }

    /// The option with which the program pins its own threads.
    pub fn pin_option(&self) -> Option<&'static str> {
        self.programs().filter_map(|program| program.pin_option).find(|option| self.has(option))
    }

    /// The variables that lead programs to `devices`, of the `visible` GPUs in the rank's mask.
    /// One that would do harm is removed, because an inherited value counts in another mask.
    pub fn device_variables(&self, devices: &[Ordinal], visible: usize) -> Vec<Variable> {
        let mut variables = Vec::new();
        for program in &PROGRAMS {
            let mut options = program.device_options.iter();
            let chooses = self.holds(program) && options.any(|(option, _)| self.has(option));
            if let Some(variable) = &program.variable {
                let value = if chooses { None } else { self.value(program, devices, visible) };
                variables.push((variable.name.into(), value.map(Into::into)));
            }
            variables.extend(program.conflicting.iter().map(|&name| (name.into(), None)));
        }
        variables
    }

    fn value(&self, program: &Program, devices: &[Ordinal], visible: usize) -> Option<String> {
        let (variable, first) = (program.variable.as_ref()?, devices.first()?);
        let value = match variable.form {
            Form::First => first.to_string(),
            Form::List => with_commas(devices),
            Form::GromacsList if devices.len() == visible => return None,
            // Without a comma, 12 would be devices 1 and 2.
            Form::GromacsList if devices.len() == 1 && first.0 > 9 => format!("{first},"),
            Form::GromacsList => with_commas(devices),
        };
        let is_harmful = match variable.harms {
            Some(Build::GccWithoutOffload) if first.0 == 0 => false,
            Some(build) => self.runs_build(program, build),
            None => false,
        };
        if is_harmful { None } else { Some(value) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::Env;

    fn read(words: &[&str]) -> Mentions {
        Mentions::of(
            &Env::default(),
            words[0].as_ref(),
            &words.iter().map(Into::into).collect::<Vec<_>>(),
        )
    }

    fn read_line(line: &str) -> Mentions {
        read(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn thread_options_are_found_wherever_the_program_stands() {
        for (line, choice) in [
            ("./solver -nt 4", ThreadChoice::Variable),
            ("gmx_mpi mdrun", ThreadChoice::Variable),
            ("time /opt/bin/gmx mdrun", ThreadChoice::Automatic),
            ("gmx_mpi mdrun -ntomp 4", ThreadChoice::Option(Some(4))),
            ("gmx mdrun -ntmpi 2 -ntomp 4", ThreadChoice::Option(Some(8))),
            ("gmx mdrun -nt 6 -ntomp 3", ThreadChoice::Option(Some(6))),
            ("gmx_mpi mdrun --ntomp 2", ThreadChoice::Option(Some(2))),
            ("mdrun_mpi -ntomp_pme 2", ThreadChoice::Option(None)),
            ("gmx mdrun -ntomp ${OMP_NUM_THREADS}", ThreadChoice::Variable),
        ] {
            assert_eq!(read_line(line).thread_choice(), choice, "{line}");
            let code = format!("# gmx mdrun -nt 9\ncd x;{line}>log");
            assert_eq!(read(&["bash", "-ec", &code]).thread_choice(), choice, "{code}");
        }
    }

    #[test]
    fn in_python_only_strings_count() {
        let choice = |code| read(&["python3", "-c", code]).thread_choice();
        assert_eq!(choice("run(['gmx', 'mdrun', '-nt', '2'])"), ThreadChoice::Option(Some(2)));
        assert_eq!(choice("gmx = 1"), ThreadChoice::Variable);
    }

    #[test]
    fn device_options_tell_how_many_gpus_they_need() {
        for (line, gpus) in [
            ("gmx mdrun -gpu_id 0", Some(1)),
            ("gmx mdrun -gputasks 0031", Some(4)),
            ("gmx mdrun -gpu_id 2,11", Some(12)),
            ("gmx mdrun -gpu_id {gpurun:device}", None),
            ("lmp -k on g 4 -sf kk", Some(4)),
            ("lmp -k on t 8 g 2", Some(2)),
            ("./app --kokkos-device-id=1", Some(2)),
            ("./solver -gpu_id 3", None),
        ] {
            assert_eq!(read_line(line).device_choice().map(|choice| choice.gpus), gpus, "{line}");
        }
    }
}
