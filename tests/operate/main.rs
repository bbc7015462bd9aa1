//! What operators and new users touch: the command line, the console, monitoring, the manual and the examples.

mod apply;
mod console;
mod consume;
mod examples;
mod exec;
mod inspect;
mod manual;
mod monitoring;
mod publish;
mod run;
