/** In descending order. A call's `priorityIndex` is an index into this list. */
export const PRIORITIES = ['high', 'normal', 'low'] as const

/** The order in which calls are shed under overload: `'low'` first. */
export type Priority = (typeof PRIORITIES)[number]

export const getPriorityIndex = (priority: Priority = 'normal'): number => PRIORITIES.indexOf(priority)
