/**
 * Creates a queue that starts each job when the previous one ends, as fastq and async.queue do. A job therefore runs
 * in the async context of whichever caller found the queue idle.
 */
export const createJobQueue = () => {
  const jobs = []
  let isBusy = false
  const runNextJob = () => {
    isBusy = jobs.length > 0
    jobs.shift()?.()
  }
  return (job) =>
    new Promise((resolve, reject) => {
      jobs.push(() => job().then(resolve, reject).finally(runNextJob))
      if (!isBusy) runNextJob()
    })
}
